// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p graph-to-te,choose-layouts,outline-kernels | stepwell-opt --split-input-file | filecheck %s

// Layers that differ only in their weights share a function, which holds neither those nor a name.
// CHECK:      func.func @[[KERNEL:kernel_multiply_\w+]](%{{\w+}}: tensor<3xf32{{.*}}{te.constant}, %[[OUT:\w+]]: tensor<3xf32>) {
// CHECK-NEXT:   %[[RESULT:\w+]] = te.compute "multiply" (%{{\w+}} < 3) -> tensor<3xf32> of "multiply"
// CHECK:        te.store %[[RESULT]], %[[OUT]] at [0] halo
// CHECK-NOT:  func.func @kernel
// CHECK:      plan.constant [1.0, 2.0, 3.0]
// CHECK-NEXT: plan.launch @[[KERNEL]]({{.*}}) {sources = ["first"]
// CHECK-NEXT: plan.constant [4.0, 5.0, 6.0]
// CHECK-NEXT: plan.launch @[[KERNEL]]({{.*}}) {sources = ["second"]
func.func @main(%x: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %v = graph.constant [1.0, 2.0, 3.0] : tensor<3xf32>
  %w = graph.constant [4.0, 5.0, 6.0] : tensor<3xf32>
  %y = graph.multiply(%x, %v) : tensor<3xf32> from "first"
  %z = graph.multiply(%x, %w) : tensor<3xf32> from "second"
  func.return %y, %z : tensor<3xf32>, tensor<3xf32>
}

// -----

// The parts of a concatenation are stored into the whole.
// CHECK: te.store %{{\w+}}, %{{\w+}} at [3]{{$}}
// CHECK: te.store %{{\w+}}, %{{\w+}} at [0] halo
func.func @main(%x: tensor<3xf32>) -> tensor<6xf32> {
  %a = graph.relu(%x) : tensor<3xf32>
  %b = graph.abs(%x) : tensor<3xf32>
  %y = graph.concat(%a, %b) {axis = 0} : tensor<6xf32>
  func.return %y : tensor<6xf32>
}

// -----

// Every function becomes a plan, and they share kernels. Only @main has ports.
// CHECK:      func.func @[[RELU:kernel_relu_\w+]](
// CHECK:      func.func @main() {
// CHECK:        plan.launch @[[RELU]]
// CHECK-NOT:  func.func @kernel
// CHECK:      func.func @other(%[[X:\w+]]: memref<3xf32>, %[[Y:\w+]]: memref<3xf32>) {
// CHECK-NEXT:   plan.launch @[[RELU]](%[[X]], %[[Y]])
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = graph.relu(%x) : tensor<3xf32>
  func.return %y : tensor<3xf32>
}
func.func @other(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = graph.relu(%x) : tensor<3xf32>
  func.return %y : tensor<3xf32>
}
