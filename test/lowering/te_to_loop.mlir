// RUN: stepwell-opt %s --split-input-file --verify-diagnostics --target x86-64-v3 -p te-to-loop | filecheck %s

// Equal stages share a kernel. What passes between them is in the arena.
// CHECK: func.func @[[KERNEL:kernel_twice_[0-9a-f]+]](%[[IN:\w+]]: memref<6xf32>, %[[OUT:\w+]]: memref<6xf32>, %begin: index, %end: index)
// CHECK-NEXT: loop.for %task < 1 within [%begin, %end]
// CHECK-NEXT: loop.for %[[I:\w+]] < 2
// CHECK-NEXT: loop.for %[[J:\w+]] < 3
// CHECK: loop.load %[[IN]][%[[I]] * 3 + %[[J]]]
// CHECK: loop.store %{{\w+}}, %[[OUT]][%[[I]] * 3 + %[[J]]]
// CHECK-NOT: func.func @kernel
// CHECK: %[[X:\w+]] = plan.input "x" : memref<2x3xf32>
// CHECK-NEXT: %[[Y:\w+]] = plan.output "y" : memref<2x3xf32>
// CHECK-NEXT: %[[T:\w+]] = plan.arena : memref<6xf32>
// CHECK-NEXT: plan.launch @[[KERNEL]](%[[X]], %[[T]]) {{.*}}sources = ["first"]
// CHECK-NEXT: plan.launch @[[KERNEL]](%[[T]], %[[Y]]) {{.*}}sources = ["second"]
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %t = te.compute "twice" (%i < 2, %j < 3) -> tensor<2x3xf32> from ["first"] {
    %v = te.load %x[%i, %j]
    %sum = scalar.add %v, %v : f32
    te.yield %sum
  }
  %y = te.compute "twice" (%i < 2, %j < 3) -> tensor<2x3xf32> from ["second"] {
    %v = te.load %t[%i, %j]
    %sum = scalar.add %v, %v : f32
    te.yield %sum
  }
  func.return %y : tensor<2x3xf32>
}

// -----

// Padding is a guard on an input, and no guard where a halo holds it. Constants are packed.
// CHECK-LABEL: func.func @kernel_padded
// CHECK: loop.load %{{\w+}}[%[[I:\w+]] - 1, %[[I]] - 1] else 0.0
// CHECK: loop.load %{{\w+}}[%{{\w+}}{{( \+ 1)?}}]{{$}}
// CHECK: plan.constant [1.0, 3.0, 2.0, 4.0, 0.0] : tensor<5xf32>
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %w = te.constant [1.0, 3.0, 2.0, 4.0] : tensor<4xf32> as #te.layout<[d0] halo [0, 1] fill 0.0>
  %y = te.compute "padded" (%i < 4) -> tensor<4xf32> {
    %a = te.load %x[%i - 1] else 0.0
    %b = te.load %w[%i + 1] else 0.0
    %sum = scalar.add %a, %b : f32
    te.yield %sum
  }
  func.return %y : tensor<4xf32>
}

// -----

// Bounds that are loaded, and a sum of products as `fma`.
// CHECK-LABEL: func.func @kernel_ragged
// CHECK: %[[END:\w+]] = loop.index %{{\w+}} < 9 checked
// CHECK: loop.for %{{\w+}} < 8 within [0, %[[END]]] init
// CHECK: scalar.fma
func.func @main(%x: tensor<8xf32>, %ends: tensor<3xi32>) -> tensor<3xf32> {
  %y = te.compute "ragged" (%i < 3) -> tensor<3xf32> {
    %zero = scalar.constant 0.0 : f32
    %number = te.load %ends[%i]
    %end = te.index %number < 9 checked
    %sum = te.reduce (%k < 8) within [0, %end] init(%a = %zero) {
      %v = te.load %x[%k]
      %square = scalar.mul %v, %v : f32
      %next = scalar.add %a, %square : f32
      te.yield %next
    }
    te.yield %sum
  }
  func.return %y : tensor<3xf32>
}

// -----

// CHECK: input "x" is row-major, and cannot have another layout
func.func @main(%x: tensor<2x3xf32, #te.layout<[d1, d0]>>) {
  func.return
}
