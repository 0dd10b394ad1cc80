// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p graph-to-te,choose-layouts | filecheck %s

// A convolution puts channels last, pooling keeps that, and the output is row-major.
// CHECK: te.compute "conv" {{.*}} #te.layout<[d0, d2, d3, d1]
// CHECK: te.compute "max_pool" {{.*}} #te.layout<[d0, d2, d3, d1]
// CHECK: te.compute "conv" {{.*}} -> tensor<1x16x8x8xf32> from
func.func @main(%x: tensor<1x16x8x8xf32>, %w: tensor<16x16x3x3xf32>) -> tensor<1x16x8x8xf32> {
  %a = graph.conv(%x, %w) {pads = [1, 1, 1, 1]} : tensor<1x16x8x8xf32>
  %b = graph.max_pool(%a) {kernel = [3, 3], pads = [1, 1, 1, 1]} : tensor<1x16x8x8xf32>
  %y = graph.conv(%b, %w) {pads = [2, 0, 0, 2]} : tensor<1x16x8x8xf32>
  func.return %y : tensor<1x16x8x8xf32>
}

// -----

// The parts of a concatenation are written in place. An input is copied there.
// CHECK-DAG: te.compute "exp"
// CHECK-DAG: te.compute "concat.copy"
// CHECK: te.compute "concat"
// CHECK-NEXT: schedule <"in place" {{.*}} in_place>
func.func @main(%x: tensor<2x8xf32>) -> tensor<4x8xf32> {
  %e = graph.exp(%x) : tensor<2x8xf32>
  %y = graph.concat(%e, %x) {axis = 0} : tensor<4x8xf32>
  func.return %y : tensor<4x8xf32>
}

// -----

// No kernel may read a part that lies in place, so one that stands twice is copied to both.
// CHECK: te.compute "tanh"
// CHECK: te.compute "concat.copy"
// CHECK: te.compute "concat.copy"
func.func @main(%x: tensor<2x8xf32>) -> tensor<4x8xf32> {
  %t = graph.tanh(%x) : tensor<2x8xf32>
  %y = graph.concat(%t, %t) {axis = 0} : tensor<4x8xf32>
  func.return %y : tensor<4x8xf32>
}

// -----

// A concatenation that extends an earlier one copies that as one piece.
// CHECK-COUNT-2: te.compute "concat.copy"
// CHECK: %[[TWO:.*]] = te.compute "concat"
// CHECK-COUNT-2: te.compute "concat.copy"
// CHECK-NEXT: te.load %[[TWO]]
// CHECK-NOT: te.compute "concat.copy"
func.func @main(%a: tensor<2x8xf32>, %b: tensor<3x8xf32>, %c: tensor<1x8xf32>) -> (tensor<5x8xf32>, tensor<6x8xf32>) {
  %two = graph.concat(%a, %b) {axis = 0} : tensor<5x8xf32>
  %three = graph.concat(%a, %b, %c) {axis = 0} : tensor<6x8xf32>
  func.return %two, %three : tensor<5x8xf32>, tensor<6x8xf32>
}
