// RUN: stepwell-opt %s --split-input-file -p pack-weights | filecheck %s

// CHECK-LABEL: @ternary
// CHECK: graph.constant [36, 2, 16, 1, 9, 0, 6, 2] : tensor<2x2x2xui8>
// CHECK: graph.packed_dense(%x, {{.*}}) {bits = 2, block = 5}
// CHECK-NOT: dequantise
func.func @ternary(%x: tensor<1x10xf32>) -> tensor<1x2xf32> {
  %w = graph.constant [-1, 0, 1, -1, 1, -1, -1, 0, -1, 0, 0, 1, -1, -1, -1, 1, 0, -1, -1, 1] : tensor<2x10xi8>
  %s = graph.constant [0.5, 1.0, 2.0, 4.0] : tensor<2x2xf32>
  %z = graph.constant [0] : tensor<i8>
  %real = graph.dequantise_blocks(%w, %s, %z) {axis = 1, block = 5} : tensor<2x10xf32>
  %turned = graph.transpose(%real) {axes = [1, 0]} : tensor<10x2xf32>
  %y = graph.matmul(%x, %turned) : tensor<1x2xf32>
  func.return %y : tensor<1x2xf32>
}

// -----

// CHECK-LABEL: @across_the_sum
// CHECK: graph.dequantise_blocks
// CHECK: graph.dense
func.func @across_the_sum(%x: tensor<1x2xf32>) -> tensor<1x4xf32> {
  %w = graph.constant [1] : tensor<4x2xi8>
  %s = graph.constant [0.5] : tensor<2x2xf32>
  %z = graph.constant [0] : tensor<i8>
  %real = graph.dequantise_blocks(%w, %s, %z) {axis = 0, block = 2} : tensor<4x2xf32>
  %y = graph.dense(%x, %real) : tensor<1x4xf32>
  func.return %y : tensor<1x4xf32>
}
