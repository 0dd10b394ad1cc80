// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p fold-batch-norm | filecheck %s

// The scales are 4 / 2 and 9 / 3, and the shifts 1 - 3 * 2 and 0 - 1 * 3.
// CHECK-LABEL: @into_the_weights
// CHECK-DAG: %[[W:.*]] = graph.constant [2.0, 6.0] : tensor<2x1x1xf32>
// CHECK-DAG: %[[CONV:.*]] = graph.conv(%x, %[[W]]) {strides = [2]} : tensor<1x2x4xf32> from "layer"
// CHECK-DAG: %[[SHIFT:.*]] = graph.constant [-5.0, -3.0] : tensor<1x2x1xf32>
// CHECK: graph.add(%[[CONV]], %[[SHIFT]])
// CHECK-NEXT: func.return
func.func @into_the_weights(%x: tensor<1x1x8xf32>) -> tensor<1x2x4xf32> {
  %gamma = graph.constant [4.0, 9.0] : tensor<2xf32>
  %beta = graph.constant [1.0, 0.0] : tensor<2xf32>
  %mean = graph.constant [3.0, 1.0] : tensor<2xf32>
  %variance = graph.constant [4.0, 9.0] : tensor<2xf32>
  %w = graph.constant [1.0, 2.0] : tensor<2x1x1xf32>
  %c = graph.conv(%x, %w) {strides = [2]} : tensor<1x2x4xf32> from "layer"
  %y = graph.batch_norm(%c, %gamma, %beta, %mean, %variance) {epsilon = 0.0} : tensor<1x2x4xf32>
  func.return %y : tensor<1x2x4xf32>
}

// -----

// CHECK-LABEL: @another_reader_keeps_the_weights
// CHECK: %c = graph.conv(%x, %w)
// CHECK: graph.subtract(%c,
// CHECK: graph.multiply
// CHECK: graph.add
func.func @another_reader_keeps_the_weights(%x: tensor<1x1x8xf32>) -> (tensor<1x2x4xf32>, tensor<1x2x4xf32>) {
  %gamma = graph.constant [4.0, 9.0] : tensor<2xf32>
  %beta = graph.constant [1.0, 0.0] : tensor<2xf32>
  %mean = graph.constant [3.0, 1.0] : tensor<2xf32>
  %variance = graph.constant [4.0, 9.0] : tensor<2xf32>
  %w = graph.constant [1.0, 2.0] : tensor<2x1x1xf32>
  %c = graph.conv(%x, %w) {strides = [2]} : tensor<1x2x4xf32> from "layer"
  %y = graph.batch_norm(%c, %gamma, %beta, %mean, %variance) {epsilon = 0.0} : tensor<1x2x4xf32>
  func.return %y, %c : tensor<1x2x4xf32>, tensor<1x2x4xf32>
}

// -----

// CHECK-LABEL: @statistics_that_are_inputs
// CHECK-NEXT: graph.batch_norm
func.func @statistics_that_are_inputs(%x: tensor<1x2x4xf32>, %s: tensor<2xf32>) -> tensor<1x2x4xf32> {
  %y = graph.batch_norm(%x, %s, %s, %s, %s) : tensor<1x2x4xf32>
  func.return %y : tensor<1x2x4xf32>
}
