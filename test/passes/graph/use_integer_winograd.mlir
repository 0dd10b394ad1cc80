// RUN: stepwell-opt %s --split-input-file -p use-integer-winograd --target x86-64-v3 | filecheck %s

// CHECK-LABEL: @main
// CHECK: graph.integer_winograd_conv
// CHECK: graph.integer_winograd_sums({{.*}}) {tile = 4}
func.func @main(%x: tensor<1x64x16x16xui8>) -> tensor<1x64x16x16xi32> {
  %w = graph.constant [127] : tensor<64x64x3x3xi8>
  %y = graph.conv(%x, %w) {pads = [1, 1, 1, 1], out_dtype = "int32"} : tensor<1x64x16x16xi32>
  func.return %y : tensor<1x64x16x16xi32>
}

// -----

// Transformed, 16-bit data would overflow.
// CHECK-LABEL: @main
// CHECK: graph.conv
func.func @main(%x: tensor<1x64x16x16xi16>) -> tensor<1x64x16x16xi32> {
  %w = graph.constant [1] : tensor<64x64x3x3xi8>
  %y = graph.conv(%x, %w) {pads = [1, 1, 1, 1], out_dtype = "int32"} : tensor<1x64x16x16xi32>
  func.return %y : tensor<1x64x16x16xi32>
}
