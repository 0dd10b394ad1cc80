// RUN: stepwell-opt %s --split-input-file --target rasp4b --check -p fold-constants,use-bit-serial | filecheck %s

// Signs and a batch norm become one threshold, and the pooling works on packed bits.
func.func @main(%x: tensor<1x128x8x8xf32>) -> tensor<1x32x2x2xf32> attributes {inputs = ["x"], outputs = ["y"]} {
  %zero = graph.constant [0.0] : tensor<f32>
  %one = graph.constant [1.0] : tensor<f32>
  %minus = graph.constant [-1.0] : tensor<f32>
  %ones = graph.broadcast_to(%one) {shape = [128]} : tensor<128xf32>
  %falling = graph.broadcast_to(%minus) {shape = [128]} : tensor<128xf32>
  %normal = graph.batch_norm(%x, %falling, %ones, %ones, %ones) : tensor<1x128x8x8xf32>
  %positive = graph.greater_equal(%normal, %zero) : tensor<1x128x8x8xi1>
  %signs = graph.where(%positive, %one, %minus) : tensor<1x128x8x8xf32>
  %pooled = graph.max_pool(%signs) {kernel = [2, 2], strides = [2, 2]} : tensor<1x128x4x4xf32>
  %w = graph.broadcast_to(%minus) {shape = [32, 128, 3, 3]} : tensor<32x128x3x3xf32>
  %y = graph.conv(%pooled, %w) : tensor<1x32x2x2xf32>
  func.return %y : tensor<1x32x2x2xf32>
}
// CHECK-LABEL: func.func @main
// CHECK-NOT: graph.batch_norm
// CHECK: %[[CODES:.*]] = graph.threshold(
// CHECK-NEXT: %[[PACKED:.*]] = graph.pack_codes(%[[CODES]]) {bits = 1, length = 16, channels = 8}
// CHECK-NEXT: %[[POOLED:.*]] = graph.or_pool(%[[PACKED]])
// CHECK: graph.bit_plane_conv(%[[POOLED]],

// -----

// A clip alone leaves every float between its bounds.
func.func @main(%x: tensor<4x256xf32>) -> tensor<4x32xf32> attributes {inputs = ["x"], outputs = ["y"]} {
  %zero = graph.constant [0.0] : tensor<f32>
  %one = graph.constant [1.0] : tensor<f32>
  %clipped = graph.clip(%x, %zero, %one) : tensor<4x256xf32>
  %w = graph.broadcast_to(%one) {shape = [32, 256]} : tensor<32x256xf32>
  %y = graph.dense(%clipped, %w) : tensor<4x32xf32>
  func.return %y : tensor<4x32xf32>
}
// CHECK-LABEL: func.func @main
// CHECK-NOT: graph.bit_plane_conv
// CHECK: graph.dense(

// -----

// Thresholds are found through the transposes of a channels-last network, which then cancel.
func.func @main(%x: tensor<1x128x4x4xf32>) -> tensor<1x32x2x2xf32> attributes {inputs = ["x"], outputs = ["y"]} {
  %one = graph.constant [1.0] : tensor<f32>
  %limits = graph.broadcast_to(%one) {shape = [128]} : tensor<128xf32>
  %last = graph.transpose(%x) {axes = [0, 2, 3, 1]} : tensor<1x4x4x128xf32>
  %codes = graph.threshold(%last, %one, %limits) : tensor<1x4x4x128xui8>
  %real = graph.cast(%codes) {dtype = "float32"} : tensor<1x4x4x128xf32>
  %first = graph.transpose(%real) {axes = [0, 3, 1, 2]} : tensor<1x128x4x4xf32>
  %w = graph.broadcast_to(%one) {shape = [32, 128, 3, 3]} : tensor<32x128x3x3xf32>
  %y = graph.conv(%first, %w) : tensor<1x32x2x2xf32>
  func.return %y : tensor<1x32x2x2xf32>
}
// CHECK-LABEL: func.func @main
// CHECK-NOT: graph.transpose
// CHECK: graph.bit_plane_conv(
