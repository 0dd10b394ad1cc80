// RUN: stepwell-opt %s --split-input-file --verify-diagnostics --target x86-64-v3 -p te-to-loop | filecheck %s

// CHECK: the stage has only 3 axes
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %y = te.compute "s" (%i < 4, %j < 16) -> tensor<4x16xf32> schedule <"" [d0, d1, d2, d3]> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %v = te.load %x[%i, %k]
      %next = scalar.add %a, %v : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<4x16xf32>
}

// -----

// CHECK: d1 needs a last loop by 1
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %y = te.compute "s" (%i < 4, %j < 16) -> tensor<4x16xf32> schedule <"" [d0, d1 by 4, d2]> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %v = te.load %x[%i, %k]
      %next = scalar.add %a, %v : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<4x16xf32>
}

// -----

// CHECK: `d1 by 8` cannot stand inside `d1 by 4`
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %y = te.compute "s" (%i < 4, %j < 16) -> tensor<4x16xf32> schedule <"" [d0, d1 by 4, d1 by 8, d1, d2]> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %v = te.load %x[%i, %k]
      %next = scalar.add %a, %v : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<4x16xf32>
}

// -----

// CHECK: a fused loop mixes in a reduction
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %y = te.compute "s" (%i < 4, %j < 16) -> tensor<4x16xf32> schedule <"" [d0, d1 * d2]> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %v = te.load %x[%i, %k]
      %next = scalar.add %a, %v : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<4x16xf32>
}

// -----

// CHECK: loops must run parallel, serial, unrolled, then at most one vector
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %y = te.compute "s" (%i < 4, %j < 16) -> tensor<4x16xf32> schedule <"" [d0, parallel d1, d2]> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %v = te.load %x[%i, %k]
      %next = scalar.add %a, %v : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<4x16xf32>
}

// -----

// CHECK: a reduction goes inside parallel loops
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %y = te.compute "s" (%i < 4, %j < 16) -> tensor<4x16xf32> schedule <"" [d2, parallel d0, d1]> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %v = te.load %x[%i, %k]
      %next = scalar.add %a, %v : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<4x16xf32>
}

// -----

// CHECK: an axis can have only one parallel loop
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %y = te.compute "s" (%i < 4, %j < 16) -> tensor<4x16xf32> schedule <"" [parallel d0 by 2, parallel d0, d1, d2]> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %v = te.load %x[%i, %k]
      %next = scalar.add %a, %v : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<4x16xf32>
}

// -----

// CHECK: a reduction cannot be parallel
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %y = te.compute "s" (%i < 4, %j < 16) -> tensor<4x16xf32> schedule <"" [d0, d1, parallel d2]> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %v = te.load %x[%i, %k]
      %next = scalar.add %a, %v : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<4x16xf32>
}

// -----

// CHECK: only one axis can be a vector
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %y = te.compute "s" (%i < 4, %j < 16) -> tensor<4x16xf32> schedule <"" [d0, vector d2, vector d1]> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %v = te.load %x[%i, %k]
      %next = scalar.add %a, %v : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<4x16xf32>
}

// -----

// CHECK: only a sum, a maximum or the like can be reordered or vectorised
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %y = te.compute "s" (%i < 4, %j < 16) -> tensor<4x16xf32> schedule <"" [d0, d1, vector d2]> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %v = te.load %x[%i, %k]
      %next = scalar.sub %a, %v : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<4x16xf32>
}

// -----

// CHECK: the tile is too large
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x9999xf32> {
  %y = te.compute "s" (%i < 4, %j < 9999) -> tensor<4x9999xf32> schedule <"" [d2, unroll d0, unroll d1]> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %v = te.load %x[%i, %k]
      %next = scalar.add %a, %v : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<4x9999xf32>
}

// -----

// CHECK: tensorize needs a vector loop
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %y = te.compute "s" (%i < 4, %j < 16) -> tensor<4x16xf32> schedule <"" [d0, d1, tensorize d2] using "fmla_by_lane"> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %v = te.load %x[%i, %k]
      %next = scalar.add %a, %v : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<4x16xf32>
}

// -----

// CHECK: there is no intrinsic 'nothing'
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %y = te.compute "s" (%i < 4, %j < 16) -> tensor<4x16xf32> schedule <"" [d0, tensorize d2, vector d1] using "nothing"> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %v = te.load %x[%i, %k]
      %next = scalar.add %a, %v : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<4x16xf32>
}

// -----

// CHECK: computes 4 lanes, 4 deep, but the block is 4 lanes, 8 deep
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %y = te.compute "s" (%i < 4, %j < 16) -> tensor<4x16xf32> schedule <"" [d0, d1 by 4, tensorize d2, vector d1] using "fmla_by_lane"> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %v = te.load %x[%i, %k]
      %next = scalar.add %a, %v : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<4x16xf32>
}

// -----

// CHECK: does not match the block: it has a mul giving float32 where the block has a load
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %y = te.compute "s" (%i < 4, %j < 16) -> tensor<4x16xf32> schedule <"" [d0, d1 by 4, d2 by 4, tensorize d2, vector d1] using "fmla_by_lane"> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %v = te.load %x[%i, %k]
      %next = scalar.add %a, %v : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<4x16xf32>
}

// -----

// CHECK: cannot be computed inside another stage
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %y = te.compute "s" (%i < 4, %j < 16) -> tensor<4x16xf32> schedule <"" [d0, d1, d2] at 1> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %v = te.load %x[%i, %k]
      %next = scalar.add %a, %v : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<4x16xf32>
}
