// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p narrow-weights | filecheck %s
// RUN: stepwell-opt %s --split-input-file --target x86-64-v2 -p narrow-weights | filecheck %s --check-prefix=NO-F16C

// NO-F16C-NOT: xf16

// CHECK-LABEL: @exact
// CHECK-NEXT: %[[W:.*]] = graph.constant {{.*}} : tensor<512x512xf16>
// CHECK-NEXT: graph.dense(%x, %[[W]]) {out_dtype = "float32"} : tensor<1x512xf32>
func.func @exact(%x: tensor<1x512xf32>) -> tensor<1x512xf32> {
  %w = graph.constant [0.5] : tensor<512x512xf32>
  %y = graph.dense(%x, %w) : tensor<1x512xf32>
  func.return %y : tensor<1x512xf32>
}

// -----

// CHECK-LABEL: @inexact
// CHECK-NOT: xf16
func.func @inexact(%x: tensor<1x512xf32>) -> tensor<1x512xf32> {
  %w = graph.constant [0.1] : tensor<512x512xf32>
  %y = graph.dense(%x, %w) : tensor<1x512xf32>
  func.return %y : tensor<1x512xf32>
}

// -----

// CHECK-LABEL: @small
// CHECK-NOT: xf16
func.func @small(%x: tensor<1x8xf32>) -> tensor<1x8xf32> {
  %w = graph.constant [0.5] : tensor<8x8xf32>
  %y = graph.dense(%x, %w) : tensor<1x8xf32>
  func.return %y : tensor<1x8xf32>
}
