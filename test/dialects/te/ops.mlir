// RUN: stepwell-opt %s --print-op-generic | stepwell-opt | filecheck %s

// The checks repeat the input, so what is printed also parses.
func.func @main(%x: tensor<4x6xf32>, %where: tensor<5xi32>) -> tensor<4xf32> attributes {spare = #te.schedule<"" [d1 by 2, tensorize d1, vector d0] at 1 using "dot">} {
  %w = te.constant [1.0, 2.0, 3.0] : tensor<3xf32> as #te.layout<[d0 by 2, d0]>
  %smooth = te.compute "smooth" (%i < 4, %j < 6) -> tensor<4x6xf32, #te.layout<[d1, d0] halo [1, 1, 0, 2] fill -inf skewed>> from ["\C3\A9"] of "blur"
      schedule <"by hand" [parallel d0, d1 by 4, d2, vector d1] prefetch fixed> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%r < 3) init(%a = %zero) {
      %near = te.load %x[%i, %j + %r - 1] else 0.0
      %tap = te.load %w[(%r * 2 + 1) mod 3]
      %next = scalar.fma %near, %tap, %a : f32
      te.yield %next
    }
    te.yield %sum
  }
  %rows, %late = te.compute "rows" (%k < 4) -> tensor<4xf32>, tensor<4xi1> {
    %first = te.load %where[%k]
    %low = te.index %first < 7 checked
    %start = scalar.constant 0.0 : f32
    %total = te.reduce (%s < 6) within [%low, 6] init(%b = %start) {
      %entry = te.load %x[%k floordiv 2, %s]
      %more = scalar.add %b, %entry : f32
      te.yield %more
    }
    %is_late = te.holds [%k - 2] : i1
    te.yield %total, %is_late
  }
  %running = te.scan "cumsum" (%t < 4) -> tensor<4xf32> along 0 (%sums) {
    %before = te.load %sums[%t - 1] else 0.0
    %here = te.load %rows[%t]
    %both = scalar.add %before, %here : f32
    te.yield %both
  }
  %placed = te.scatter "place" (%u < 2) -> tensor<4xf32> add into %running {
    %update = te.load %rows[%u]
    %at = te.value [-%u + 3] : index
    te.yield %update, %at
  }
  func.return %placed : tensor<4xf32>
}

// CHECK: func.func @main(%x: tensor<4x6xf32>, %where: tensor<5xi32>) -> tensor<4xf32> attributes {spare = #te.schedule<"" [d1 by 2, tensorize d1, vector d0] at 1 using "dot">} {
// CHECK-NEXT:   %w = te.constant [1.0, 2.0, 3.0] : tensor<3xf32> as #te.layout<[d0 by 2, d0]>
// CHECK-NEXT:   %smooth = te.compute "smooth" (%i < 4, %j < 6) -> tensor<4x6xf32, #te.layout<[d1, d0] halo [1, 1, 0, 2] fill -inf skewed>> from ["\C3\A9"] of "blur"
// CHECK-NEXT:       schedule <"by hand" [parallel d0, d1 by 4, d2, vector d1] prefetch fixed> {
// CHECK-NEXT:     %zero = scalar.constant 0.0 : f32
// CHECK-NEXT:     %sum = te.reduce (%r < 3) init(%a = %zero) {
// CHECK-NEXT:       %near = te.load %x[%i, %j + %r - 1] else 0.0
// CHECK-NEXT:       %tap = te.load %w[(%r * 2 + 1) mod 3]
// CHECK-NEXT:       %next = scalar.fma %near, %tap, %a : f32
// CHECK-NEXT:       te.yield %next
// CHECK-NEXT:     }
// CHECK-NEXT:     te.yield %sum
// CHECK-NEXT:   }
// CHECK-NEXT:   %rows, %late = te.compute "rows" (%k < 4) -> tensor<4xf32>, tensor<4xi1> {
// CHECK-NEXT:     %first = te.load %where[%k]
// CHECK-NEXT:     %low = te.index %first < 7 checked
// CHECK-NEXT:     %start = scalar.constant 0.0 : f32
// CHECK-NEXT:     %total = te.reduce (%s < 6) within [%low, 6] init(%b = %start) {
// CHECK-NEXT:       %entry = te.load %x[%k floordiv 2, %s]
// CHECK-NEXT:       %more = scalar.add %b, %entry : f32
// CHECK-NEXT:       te.yield %more
// CHECK-NEXT:     }
// CHECK-NEXT:     %is_late = te.holds [%k - 2] : i1
// CHECK-NEXT:     te.yield %total, %is_late
// CHECK-NEXT:   }
// CHECK-NEXT:   %running = te.scan "cumsum" (%t < 4) -> tensor<4xf32> along 0 (%sums) {
// CHECK-NEXT:     %before = te.load %sums[%t - 1] else 0.0
// CHECK-NEXT:     %here = te.load %rows[%t]
// CHECK-NEXT:     %both = scalar.add %before, %here : f32
// CHECK-NEXT:     te.yield %both
// CHECK-NEXT:   }
// CHECK-NEXT:   %placed = te.scatter "place" (%u < 2) -> tensor<4xf32> add into %running {
// CHECK-NEXT:     %update = te.load %rows[%u]
// CHECK-NEXT:     %at = te.value [-%u + 3] : index
// CHECK-NEXT:     te.yield %update, %at
// CHECK-NEXT:   }
// CHECK-NEXT:   func.return %placed : tensor<4xf32>
// CHECK-NEXT: }
