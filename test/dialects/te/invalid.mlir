// RUN: stepwell-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: each result must have the shape of the stage's axes
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<5xf32> {
    %v = te.load %x[%i]
    te.yield %v
  }
  func.return
}

// -----

// CHECK: the body must end in a te.yield of (i32)
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xi32> {
    %v = te.load %x[%i]
    te.yield %v
  }
  func.return
}

// -----

// CHECK: a stage needs a result
func.func @main() {
  "te.compute"() <{label = "s", extents = [], sources = []}> ({
    te.yield
  }) : () -> ()
  func.return
}

// -----

// CHECK: a tensor of rank 1 takes 1 indices, not 2
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xf32> {
    %v = te.load %x[%i, %i]
    te.yield %v
  }
  func.return
}

// -----

// CHECK: an index is needed here, not f32
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xf32> {
    %v = te.load %x[%i]
    %w = te.load %x[%v]
    te.yield %v
  }
  func.return
}

// -----

// CHECK: an index can only be divided by a positive constant
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xf32> {
    %v = te.load %x[%i floordiv 0]
    te.yield %v
  }
  func.return
}

// -----

// CHECK: an index must be an integer
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xf32> {
    %v = te.load %x[%i]
    %j = te.index %v < 4
    te.yield %v
  }
  func.return
}

// -----

// CHECK: one index is needed here
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xf32> {
    %v = te.load %x[%i]
    %n = te.value [%i, %i] : i64
    te.yield %v
  }
  func.return
}

// -----

// CHECK: the result must be i1
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xf32> {
    %v = te.load %x[%i]
    %h = te.holds [%i - 1] : i32
    te.yield %v
  }
  func.return
}

// -----

// CHECK: a reduction needs an accumulator
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xf32> {
    %v = te.load %x[%i]
    te.reduce (%r < 2) {
      te.yield
    }
    te.yield %v
  }
  func.return
}

// -----

// CHECK: bounds are a low and a high index
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xf32> {
    %v = te.load %x[%i]
    %s = te.reduce (%r < 2) within [%i] init(%a = %v) {
      te.yield %a
    }
    te.yield %v
  }
  func.return
}

// -----

// CHECK: the body must end in a te.yield of (f32)
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xf32> {
    %v = te.load %x[%i]
    %s = te.reduce (%r < 2) init(%a = %v) {
      te.yield %a, %a
    }
    te.yield %v
  }
  func.return
}

// -----

// CHECK: a scan names each of its results
func.func @main(%x: tensor<4xf32>) {
  %y = te.scan "s" (%i < 4) -> tensor<4xf32> along 0 () {
    %v = te.load %x[%i]
    te.yield %v
  }
  func.return
}

// -----

// CHECK: the result must have the type of the base
func.func @main(%x: tensor<4xf32>) {
  %y = te.scatter "s" (%i < 4) -> tensor<5xf32> set into %x {
    %v = te.load %x[%i]
    te.yield %v
  }
  func.return
}

// -----

// CHECK: the body must end in a te.yield of (f32, index)
func.func @main(%x: tensor<4xf32>) {
  %y = te.scatter "s" (%i < 4) -> tensor<4xf32> set into %x {
    %v = te.load %x[%i]
    te.yield %v
  }
  func.return
}

// -----

// CHECK: a layout must list each axis once by 1
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xf32, #te.layout<[d0 by 2]>> {
    %v = te.load %x[%i]
    te.yield %v
  }
  func.return
}

// -----

// CHECK: in a layout, the steps of an axis must shrink inward
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xf32, #te.layout<[d0, d0 by 2]>> {
    %v = te.load %x[%i]
    te.yield %v
  }
  func.return
}

// -----

// CHECK: a halo needs two margins for each axis
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xf32, #te.layout<[d0] halo [1, 1, 1, 1]>> {
    %v = te.load %x[%i]
    te.yield %v
  }
  func.return
}

// -----

// CHECK: a halo cannot be negative
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xf32, #te.layout<[d0] halo [-1, 1]>> {
    %v = te.load %x[%i]
    te.yield %v
  }
  func.return
}

// -----

// CHECK: an axis is spelled like d0, not i
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xf32, #te.layout<[i]>> {
    %v = te.load %x[%i]
    te.yield %v
  }
  func.return
}
