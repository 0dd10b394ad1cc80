// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p graph-to-te,choose-layouts,place-halos,choose-strategies,skip-padding | filecheck %s
// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p graph-to-te,choose-layouts,place-halos,choose-strategies,skip-padding,te-to-loop | filecheck %s --check-prefix=LOOP

// A widely dilated window's taps get bounds.
// CHECK: schedule <"contraction{{.*}} skips_padding>
// LOOP: loop.for %{{\w+}} < 3 within [%{{\w+}}, %{{\w+}}] init
func.func @main(%x: tensor<1x2x20x20xf32>) -> tensor<1x8x20x20xf32> {
  %w = graph.constant [0.5] : tensor<8x2x3x3xf32>
  %y = graph.conv(%x, %w) {dilations = [12, 12], pads = [12, 12, 12, 12]} : tensor<1x8x20x20xf32>
  func.return %y : tensor<1x8x20x20xf32>
}

// -----

// An infinite weight times 0 is NaN, which must not be lost.
// CHECK: schedule <"contraction
// CHECK-NOT: skips_padding
func.func @main(%x: tensor<1x2x20x20xf32>) -> tensor<1x8x20x20xf32> {
  %w = graph.constant [inf] : tensor<8x2x3x3xf32>
  %y = graph.conv(%x, %w) {dilations = [12, 12], pads = [12, 12, 12, 12]} : tensor<1x8x20x20xf32>
  func.return %y : tensor<1x8x20x20xf32>
}

// -----

// Other padding than 0 adds to the sum.
// CHECK: schedule <"contraction
// CHECK-NOT: skips_padding
func.func @main(%x: tensor<1x2x20x20xf32>) -> tensor<1x8x20x20xf32> {
  %w = graph.constant [0.5] : tensor<8x2x3x3xf32>
  %y = graph.conv(%x, %w) {dilations = [12, 12], pads = [12, 12, 12, 12], pad_value = 1.0} : tensor<1x8x20x20xf32>
  func.return %y : tensor<1x8x20x20xf32>
}

// -----

// Narrow padding spares no whole tile.
// CHECK: schedule <"contraction
// CHECK-NOT: skips_padding
func.func @main(%x: tensor<1x2x20x20xf32>) -> tensor<1x8x20x20xf32> {
  %w = graph.constant [0.5] : tensor<8x2x3x3xf32>
  %y = graph.conv(%x, %w) {dilations = [2, 2], pads = [2, 2, 2, 2]} : tensor<1x8x20x20xf32>
  func.return %y : tensor<1x8x20x20xf32>
}

// -----

// Of a long axis, too few tiles reach the padding.
// CHECK: schedule <"contraction
// CHECK-NOT: skips_padding
func.func @main(%x: tensor<1x2x2000xf32>) -> tensor<1x8x2000xf32> {
  %w = graph.constant [0.5] : tensor<8x2x3xf32>
  %y = graph.conv(%x, %w) {dilations = [12], pads = [12, 12]} : tensor<1x8x2000xf32>
  func.return %y : tensor<1x8x2000xf32>
}
