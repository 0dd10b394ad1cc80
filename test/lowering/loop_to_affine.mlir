// RUN: stepwell-opt %s --split-input-file --verify-diagnostics --target rasp5 -p loop-to-affine | filecheck %s

// A tile of 2 by 8, in vectors of 4, is four accumulators.
// CHECK-LABEL: @tile
// CHECK: affine.for %r = 0 to 3 iter_args({{.*}}) -> (vector<4xf32>, vector<4xf32>, vector<4xf32>, vector<4xf32>)
// CHECK-COUNT-4: "scalar.fma"{{.*}} -> vector<4xf32>
// CHECK-NOT: scalar.fma
// CHECK-COUNT-4: affine.vector_store
// CHECK-NOT: loop.
// CHECK: func.return
func.func @tile(%x: memref<6xf32>, %w: memref<24xf32>, %y: memref<16xf32>) {
  loop.tile (%p < 2) vector (%k < 8) by 4 {
    %zero = scalar.constant 0.0 : f32
    %sum = loop.for %r < 3 init(%a = %zero) {
      %left = loop.load %x[%p * 3 + %r]
      %right = loop.load %w[%r * 8 + %k]
      %next = scalar.fma %left, %right, %a : f32
      loop.yield %next
    }
    loop.store %sum, %y[%p * 8 + %k]
    loop.yield
  }
  func.return
}

// -----

// Seven elements end the buffers, so no access is eight wide.
// CHECK-LABEL: @tail
// CHECK-COUNT-2: affine.vector_load {{.*}}vector<4xf32>
// CHECK-COUNT-2: affine.vector_store {{.*}}vector<4xf32>
func.func @tail(%x: memref<7xf32>, %y: memref<7xf32>) {
  loop.tile () vector (%k < 7) by 8 {
    %v = loop.load %x[%k]
    loop.store %v, %y[%k]
    loop.yield
  }
  func.return
}

// -----

// CHECK-LABEL: @from_data
// CHECK: affine.for %task = %begin to %end
// CHECK: scf.if
// CHECK: affine.load %where[%task]
// CHECK: plan.check
// CHECK: memref.store
// CHECK: {plan.rare}
func.func @from_data(%where: memref<4xi32>, %y: memref<8xi32>, %begin: index, %end: index) {
  loop.for %task < 4 within [%begin, %end] {
    loop.if rare [%task - 1] {
      %number = loop.load %where[%task]
      %at = loop.index %number < 8 checked
      loop.store %number, %y[%at]
      loop.yield
    }
    loop.yield
  }
  func.return
}

// -----

// CHECK-LABEL: @instruction
// CHECK: "scalar.call"{{.*}}"llvm.aarch64.neon.sdot.v4i32.v16i8"{{.*}} -> vector<4xi32>
func.func @instruction(%x: memref<4xi8>, %w: memref<16xi8>, %y: memref<4xi32>) {
  loop.tile () vector (%k < 4) by 4 {
    %zero = scalar.constant 0 : i32
    %sum = loop.intrinsic "sdot" %zero (%j < 4) {
      %left = loop.load %x[%j]
      %right = loop.load %w[%k * 4 + %j]
      loop.yield %left, %right
    }
    loop.store %sum, %y[%k]
    loop.yield
  }
  func.return
}

// -----

// CHECK: a loop's bounds cannot change within a tile
func.func @ragged_tile() {
  loop.tile (%p < 2) {
    loop.for %r < 3 within [0, %p] {
      loop.yield
    }
    loop.yield
  }
  func.return
}

// -----

// CHECK: a tile cannot have two vector axes
func.func @two_vectors() {
  loop.tile () vector (%k < 4) by 4 {
    loop.tile () vector (%l < 4) by 4 {
      loop.yield
    }
    loop.yield
  }
  func.return
}
