// RUN: stepwell-opt %s --split-input-file --verify-diagnostics -p inline-calls | filecheck %s

// A function that was called is dropped, and any other stays.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:  %[[ONCE:\w+]] = graph.relu(%x)
// CHECK-NEXT:  %[[TWICE:\w+]] = graph.relu(%[[ONCE]])
// CHECK-NEXT:  func.return %[[TWICE]]
// CHECK-NOT:   @inner
// CHECK-NOT:   @outer
// CHECK:       func.func @unused
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = func.call @outer(%x) : (tensor<3xf32>) -> tensor<3xf32>
  func.return %y : tensor<3xf32>
}
func.func @inner(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = graph.relu(%x) : tensor<3xf32>
  func.return %y : tensor<3xf32>
}
func.func @outer(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = func.call @inner(%x) : (tensor<3xf32>) -> tensor<3xf32>
  %z = func.call @inner(%y) : (tensor<3xf32>) -> tensor<3xf32>
  func.return %z : tensor<3xf32>
}
func.func @unused(%x: tensor<3xf32>) -> tensor<3xf32> {
  func.return %x : tensor<3xf32>
}

// -----

// CHECK: @elsewhere is called, so it needs a body
func.func private @elsewhere(tensor<3xf32>) -> tensor<3xf32>
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = func.call @elsewhere(%x) : (tensor<3xf32>) -> tensor<3xf32>
  func.return %y : tensor<3xf32>
}
