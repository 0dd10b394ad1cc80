// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p fold-constants,use-sparse | filecheck %s

// The mask leaves 1.5 and -0.0. Only the first is stored, and the attributes stay.
// CHECK-LABEL: func.func @main
// CHECK-DAG: graph.constant [1.5] : tensor<1xf32>
// CHECK-DAG: graph.constant [2] : tensor<1xi32>
// CHECK: graph.sparse_conv2d({{.*}}) {kernel = [3, 3], strides = [2, 1], dilations = [1, 2], pads = [0, 1, 2, 3]} : tensor<1x96x14x28xf32> from "layer"
// CHECK-NOT: graph.conv
func.func @main(%x: tensor<1x64x28x28xf32>) -> tensor<1x96x14x28xf32> {
  %0 = graph.constant [0.0, -2.0, 1.5] : tensor<3xf32>
  %1 = graph.constant [1.0, 0.0, 1.0] : tensor<3xf32>
  %2 = graph.multiply(%0, %1) : tensor<3xf32>
  %3 = graph.reshape(%2) {shape = [1, 1, 1, 3]} : tensor<1x1x1x3xf32>
  %4 = graph.pad(%3) {pads = [0, 0, 0, 0, 0, 63, 2, 0]} : tensor<1x64x3x3xf32>
  %5 = graph.constant [1.0] : tensor<1xf32>
  %6 = graph.reshape(%5) {shape = [1, 1, 1, 1]} : tensor<1x1x1x1xf32>
  %7 = graph.pad(%6) {pads = [0, 0, 0, 0, 95, 0, 0, 0]} : tensor<96x1x1x1xf32>
  %w = graph.multiply(%4, %7) : tensor<96x64x3x3xf32>
  %y = graph.conv(%x, %w) {strides = [2, 1], dilations = [1, 2], pads = [0, 1, 2, 3]} : tensor<1x96x14x28xf32> from "layer"
  func.return %y : tensor<1x96x14x28xf32>
}

// -----

// A product's constant is transposed: its entry at (0, 1) is column 0 of row 1.
// CHECK-LABEL: func.func @main
// CHECK-DAG: graph.constant [3.0] : tensor<1xf32>
// CHECK-DAG: graph.constant [0] : tensor<1xi32>
// CHECK: graph.sparse_dense({{.*}}) : tensor<64x256xf32>
func.func @main(%x: tensor<64x256xf32>) -> tensor<64x256xf32> {
  %0 = graph.constant [3.0] : tensor<1xf32>
  %1 = graph.reshape(%0) {shape = [1, 1]} : tensor<1x1xf32>
  %w = graph.pad(%1) {pads = [0, 1, 255, 254]} : tensor<256x256xf32>
  %y = graph.matmul(%x, %w) : tensor<64x256xf32>
  func.return %y : tensor<64x256xf32>
}

// -----

// Just over two fifths of the weights are zeros, which is too few to gain by.
// CHECK-LABEL: func.func @main
// CHECK-NOT: sparse
// CHECK: graph.dense
func.func @main(%x: tensor<64x256xf32>) -> tensor<64x256xf32> {
  %0 = graph.constant [3.0] : tensor<1xf32>
  %1 = graph.broadcast_to(%0) {shape = [256, 152]} : tensor<256x152xf32>
  %w = graph.pad(%1) {pads = [0, 0, 0, 104]} : tensor<256x256xf32>
  %y = graph.dense(%x, %w) : tensor<64x256xf32>
  func.return %y : tensor<64x256xf32>
}
