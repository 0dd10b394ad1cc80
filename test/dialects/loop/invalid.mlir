// RUN: stepwell-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: bounds are a low and a high index
func.func @kernel(%x: memref<8xf32>, %i: index, %v: f32) {
  loop.for %r < 4 within [%i] {
    loop.yield
  }
  func.return
}

// -----

// CHECK: the body must end in a loop.yield of (f32)
func.func @kernel(%x: memref<8xf32>, %i: index, %v: f32) {
  %s = loop.for %r < 4 init(%a = %v) {
    loop.yield
  }
  func.return
}

// -----

// CHECK: the body must end in a loop.yield of ()
func.func @kernel(%x: memref<8xf32>, %i: index, %v: f32) {
  loop.if [%i] {
    loop.yield %v
  }
  func.return
}

// -----

// CHECK: a tile cannot be empty
func.func @kernel(%x: memref<8xf32>, %i: index, %v: f32) {
  loop.tile (%p < 0) {
    loop.yield
  }
  func.return
}

// -----

// CHECK: a vector's width must be a power of two
func.func @kernel(%x: memref<8xf32>, %i: index, %v: f32) {
  loop.tile () vector (%k < 6) by 6 {
    loop.yield
  }
  func.return
}

// -----

// CHECK: a tile reduces one value
func.func @kernel(%x: memref<8xf32>, %i: index, %v: f32) {
  %a, %b = loop.tile (%p < 2) reduce add {
    loop.yield %v, %v
  }
  func.return
}

// -----

// CHECK: a memref is needed here
func.func @kernel(%t: tensor<8xf32>, %i: index) {
  %e = loop.load %t[%i]
  func.return
}

// -----

// CHECK: a buffer takes one offset
func.func @kernel(%x: memref<8xf32>, %i: index, %v: f32) {
  %e = loop.load %x[%i, %i]
  func.return
}

// -----

// CHECK: the buffer holds f32
func.func @kernel(%x: memref<8xf32>, %i: index, %v: f32) {
  loop.store %i, %x[%i]
  func.return
}

// -----

// CHECK: an index is needed here, not f32
func.func @kernel(%x: memref<8xf32>, %i: index, %v: f32) {
  %e = loop.load %x[%v]
  func.return
}

// -----

// CHECK: an index must be an integer
func.func @kernel(%x: memref<8xf32>, %i: index, %v: f32) {
  %j = loop.index %v < 4
  func.return
}

// -----

// CHECK: the result must be i1
func.func @kernel(%x: memref<8xf32>, %i: index, %v: f32) {
  %h = loop.holds [%i] : f32
  func.return
}

// -----

// CHECK: the body must end in a loop.yield of loads
func.func @kernel(%x: memref<8xf32>, %i: index, %v: f32) {
  %s = loop.intrinsic "dot" %v (%j < 4) {
    loop.yield %v
  }
  func.return
}
