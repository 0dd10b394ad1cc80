// RUN: stepwell-opt %s --print-op-generic | stepwell-opt | filecheck %s

// The checks repeat the input, so what is printed also parses.
func.func @kernel(%x: memref<64xf32>, %rows: memref<4xi32>, %y: memref<64xf32>, %begin: index, %end: index) {
  loop.for %task < 4 within [%begin, %end] {
    loop.tile (%p < 2) vector (%k < 8) by 4 {
      %zero = scalar.constant 0.0 : f32
      %sum = loop.for %r < 3 init(%a = %zero) {
        loop.prefetch %x[%r * 8 + 64]
        %next = loop.intrinsic "fmla_by_lane" %a (%j < 4) {
          %left = loop.load %x[%p * 4 + %j]
          %right = loop.load %x[%j * 8 + %k + %r - 1, %r - 1] else -inf
          loop.yield %left, %right
        }
        loop.yield %next
      }
      loop.store %sum, %y[%task * 16 + %p * 8 + %k]
      loop.yield
    }
    loop.if rare [%task - 1, -%task + 2] {
      %row = loop.load %rows[%task]
      %at = loop.index %row < 8 checked
      %greatest = loop.tile () vector (%lane < 7) by 8 reduce max {
        %entry = loop.load %x[%at * 8 + %lane]
        loop.yield %entry
      }
      loop.store %greatest, %y[%task floordiv 2]
      loop.yield
    } else {
      %number = loop.value [%task mod 2] : i32
      %is_last = loop.holds [%task - 3] : i1
      loop.yield
    }
    loop.yield
  }
  func.return
}

// CHECK: func.func @kernel(%x: memref<64xf32>, %rows: memref<4xi32>, %y: memref<64xf32>, %begin: index, %end: index) {
// CHECK-NEXT:   loop.for %task < 4 within [%begin, %end] {
// CHECK-NEXT:     loop.tile (%p < 2) vector (%k < 8) by 4 {
// CHECK-NEXT:       %zero = scalar.constant 0.0 : f32
// CHECK-NEXT:       %sum = loop.for %r < 3 init(%a = %zero) {
// CHECK-NEXT:         loop.prefetch %x[%r * 8 + 64]
// CHECK-NEXT:         %next = loop.intrinsic "fmla_by_lane" %a (%j < 4) {
// CHECK-NEXT:           %left = loop.load %x[%p * 4 + %j]
// CHECK-NEXT:           %right = loop.load %x[%j * 8 + %k + %r - 1, %r - 1] else -inf
// CHECK-NEXT:           loop.yield %left, %right
// CHECK-NEXT:         }
// CHECK-NEXT:         loop.yield %next
// CHECK-NEXT:       }
// CHECK-NEXT:       loop.store %sum, %y[%task * 16 + %p * 8 + %k]
// CHECK-NEXT:       loop.yield
// CHECK-NEXT:     }
// CHECK-NEXT:     loop.if rare [%task - 1, -%task + 2] {
// CHECK-NEXT:       %row = loop.load %rows[%task]
// CHECK-NEXT:       %at = loop.index %row < 8 checked
// CHECK-NEXT:       %greatest = loop.tile () vector (%lane < 7) by 8 reduce max {
// CHECK-NEXT:         %entry = loop.load %x[%at * 8 + %lane]
// CHECK-NEXT:         loop.yield %entry
// CHECK-NEXT:       }
// CHECK-NEXT:       loop.store %greatest, %y[%task floordiv 2]
// CHECK-NEXT:       loop.yield
// CHECK-NEXT:     } else {
// CHECK-NEXT:       %number = loop.value [%task mod 2] : i32
// CHECK-NEXT:       %is_last = loop.holds [%task - 3] : i1
// CHECK-NEXT:       loop.yield
// CHECK-NEXT:     }
// CHECK-NEXT:     loop.yield
// CHECK-NEXT:   }
// CHECK-NEXT:   func.return
// CHECK-NEXT: }
