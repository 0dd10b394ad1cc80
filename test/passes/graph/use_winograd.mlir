// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p use-winograd | filecheck %s

// CHECK-LABEL: @wide_layer
// CHECK-NEXT: %[[W:.*]] = graph.constant
// CHECK-NEXT: %[[GAINS:.*]] = graph.constant {{.*}} : tensor<64xf32>
// CHECK-NEXT: graph.winograd_conv(%x, %[[W]], %[[GAINS]]) {{.*}}pads = [1, 1, 1, 1]{{.*}} from "layer"
// CHECK-NEXT: func.return
func.func @wide_layer(%x: tensor<1x64x56x56xf32>) -> tensor<1x64x56x56xf32> {
  %w = graph.constant [0.5] : tensor<64x64x3x3xf32>
  %y = graph.conv(%x, %w) {pads = [1, 1, 1, 1]} : tensor<1x64x56x56xf32> from "layer"
  func.return %y : tensor<1x64x56x56xf32>
}

// -----

// CHECK-LABEL: @result_reaches_an_integer
// CHECK: graph.conv(%x, %w)
func.func @result_reaches_an_integer(%x: tensor<1x64x56x56xf32>) -> tensor<1x64x54x54xi32> {
  %w = graph.constant [0.5] : tensor<64x64x3x3xf32>
  %c = graph.conv(%x, %w) : tensor<1x64x54x54xf32>
  %r = graph.relu(%c) : tensor<1x64x54x54xf32>
  %y = graph.cast(%r) {dtype = "int32"} : tensor<1x64x54x54xi32>
  func.return %y : tensor<1x64x54x54xi32>
}

// -----

// CHECK-LABEL: @strided
// CHECK: graph.conv(%x, %w)
func.func @strided(%x: tensor<1x64x56x56xf32>) -> tensor<1x64x27x27xf32> {
  %w = graph.constant [0.5] : tensor<64x64x3x3xf32>
  %y = graph.conv(%x, %w) {strides = [2, 2]} : tensor<1x64x27x27xf32>
  func.return %y : tensor<1x64x27x27xf32>
}

// -----

// CHECK-LABEL: @weights_that_are_an_input
// CHECK: graph.conv(%x, %w)
func.func @weights_that_are_an_input(%x: tensor<1x64x56x56xf32>, %w: tensor<64x64x3x3xf32>) -> tensor<1x64x54x54xf32> {
  %y = graph.conv(%x, %w) : tensor<1x64x54x54xf32>
  func.return %y : tensor<1x64x54x54xf32>
}

// -----

// An op that is not on the list of tolerant ones forbids it, through any number that are.
// CHECK-LABEL: @result_reaches_a_root
// CHECK: graph.conv(%x, %w)
func.func @result_reaches_a_root(%x: tensor<1x64x56x56xf32>) -> tensor<1x64x54x54xf32> {
  %w = graph.constant [0.5] : tensor<64x64x3x3xf32>
  %c = graph.conv(%x, %w) : tensor<1x64x54x54xf32>
  %s = graph.add(%c, %c) : tensor<1x64x54x54xf32>
  %y = graph.sqrt(%s) : tensor<1x64x54x54xf32>
  func.return %y : tensor<1x64x54x54xf32>
}

// -----

// CHECK-LABEL: @dividend_and_divisor
// CHECK: %[[A:.*]] = graph.winograd_conv(%x
// CHECK: %[[B:.*]] = graph.conv(%z, %w)
// CHECK: graph.divide(%[[A]], %[[B]])
func.func @dividend_and_divisor(%x: tensor<1x64x56x56xf32>, %z: tensor<1x64x56x56xf32>) -> tensor<1x64x54x54xf32> {
  %w = graph.constant [0.5] : tensor<64x64x3x3xf32>
  %a = graph.conv(%x, %w) : tensor<1x64x54x54xf32>
  %b = graph.conv(%z, %w) : tensor<1x64x54x54xf32>
  %y = graph.divide(%a, %b) : tensor<1x64x54x54xf32>
  func.return %y : tensor<1x64x54x54xf32>
}

// -----

// CHECK-LABEL: @dilated_along_one_axis
// CHECK: graph.winograd_conv_1d(%x, {{.*}}dilations = [3], pads = [9, 9]{{.*}} from "layer"
// CHECK-NEXT: func.return
func.func @dilated_along_one_axis(%x: tensor<1x64x999xf32>) -> tensor<1x64x999xf32> {
  %w = graph.constant [0.5] : tensor<64x64x7xf32>
  %y = graph.conv(%x, %w) {dilations = [3], pads = [9, 9]} : tensor<1x64x999xf32> from "layer"
  func.return %y : tensor<1x64x999xf32>
}

// -----

// The transforms would cost more than they save.
// CHECK-LABEL: @few_channels_along_one_axis
// CHECK: graph.conv(%x, %w)
func.func @few_channels_along_one_axis(%x: tensor<1x8x999xf32>) -> tensor<1x8x997xf32> {
  %w = graph.constant [0.5] : tensor<8x8x3xf32>
  %y = graph.conv(%x, %w) : tensor<1x8x997xf32>
  func.return %y : tensor<1x8x997xf32>
}

// -----

// CHECK-LABEL: @strided_along_one_axis
// CHECK: graph.conv(%x, %w)
func.func @strided_along_one_axis(%x: tensor<1x64x999xf32>) -> tensor<1x64x497xf32> {
  %w = graph.constant [0.5] : tensor<64x64x7xf32>
  %y = graph.conv(%x, %w) {strides = [2]} : tensor<1x64x497xf32>
  func.return %y : tensor<1x64x497xf32>
}
