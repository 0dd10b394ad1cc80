// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p graph-to-te,choose-layouts,place-halos | filecheck %s

// The input is copied. Each other producer leaves room for its reader's padding, of its value.
// CHECK: te.compute "add halo" {{.*}} halo [0, 0, 0, 0, 1, 1, 1, 1] fill 0.0
// CHECK: te.compute "conv" {{.*}} halo [0, 0, 0, 0, 1, 1, 1, 1] fill -inf
// CHECK: te.compute "max_pool" {{.*}} halo [0, 0, 0, 0, 2, 0, 0, 2] fill 0.0
// CHECK: te.compute "conv" {{.*}} -> tensor<1x16x8x8xf32> from
func.func @main(%x: tensor<1x16x8x8xf32>, %w: tensor<16x16x3x3xf32>) -> tensor<1x16x8x8xf32> {
  %a = graph.conv(%x, %w) {pads = [1, 1, 1, 1]} : tensor<1x16x8x8xf32>
  %b = graph.max_pool(%a) {kernel = [3, 3], pads = [1, 1, 1, 1]} : tensor<1x16x8x8xf32>
  %y = graph.conv(%b, %w) {pads = [2, 0, 0, 2]} : tensor<1x16x8x8xf32>
  func.return %y : tensor<1x16x8x8xf32>
}

// -----

// Padding far wider than the tensor is left to guards.
// CHECK-LABEL: inputs = ["tiny", "w"]
// CHECK-NOT: halo
// CHECK: func.return
func.func @main(%tiny: tensor<1x2x2xf32>, %w: tensor<4x2x3xf32>) -> tensor<1x4x2xf32> {
  %y = graph.conv(%tiny, %w) {dilations = [100000], pads = [100000, 100000]} : tensor<1x4x2xf32>
  func.return %y : tensor<1x4x2xf32>
}
