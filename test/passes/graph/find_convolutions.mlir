// RUN: stepwell-opt %s --split-input-file --check -p fold-constants,find-convolutions | filecheck %s

func.func @main(%x: tensor<1x6x7x3xf32>, %w: tensor<18x4xf32>) -> tensor<1x3x3x4xf32> attributes {inputs = ["x", "w"], outputs = ["y"]} {
  %columns = graph.patches(%x) {kernel = [3, 2], strides = [2, 2], pads = [1, 0, 0, 0]} : tensor<1x3x3x18xf32>
  %y = graph.matmul(%columns, %w) : tensor<1x3x3x4xf32>
  func.return %y : tensor<1x3x3x4xf32>
}
// CHECK-LABEL: func.func @main
// CHECK-NOT: graph.patches
// CHECK: graph.conv({{.*}}) {strides = [2, 2], pads = [1, 0, 0, 0]} : tensor<1x4x3x3xf32>

// -----

// Each output has weights for its own channel alone.
func.func @main(%x: tensor<1x5x2xf32>) -> tensor<1x4x2xf32> attributes {inputs = ["x"], outputs = ["y"]} {
  %w = graph.constant [1.0, 0.0, 0.0, 2.0, 3.0, 0.0, 0.0, 4.0] : tensor<4x2xf32>
  %columns = graph.patches(%x) {kernel = [2]} : tensor<1x4x4xf32>
  %y = graph.matmul(%columns, %w) : tensor<1x4x2xf32>
  func.return %y : tensor<1x4x2xf32>
}
// CHECK-LABEL: func.func @main
// CHECK: graph.conv({{.*}}) {groups = 2}

// -----

// A matrix for each row of the image is no convolution.
func.func @main(%x: tensor<1x3x3x2xf32>, %w: tensor<2x8x4xf32>) -> tensor<1x2x2x4xf32> attributes {inputs = ["x", "w"], outputs = ["y"]} {
  %columns = graph.patches(%x) {kernel = [2, 2]} : tensor<1x2x2x8xf32>
  %y = graph.matmul(%columns, %w) : tensor<1x2x2x4xf32>
  func.return %y : tensor<1x2x2x4xf32>
}
// CHECK-LABEL: func.func @main
// CHECK: graph.patches(
// CHECK: graph.matmul(
