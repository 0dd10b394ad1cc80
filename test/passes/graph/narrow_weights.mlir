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

// -----

// CHECK-LABEL: @left
// CHECK: %[[T:.*]] = graph.transpose(%x)
// CHECK-NEXT: %[[W:.*]] = graph.constant {{.*}} : tensor<512x512xf16>
// CHECK-NEXT: %[[P:.*]] = graph.dense(%[[T]], %[[W]])
// CHECK-NEXT: graph.transpose(%[[P]])
func.func @left(%x: tensor<512x3xf32>) -> tensor<512x3xf32> {
  %w = graph.constant [0.5] : tensor<512x512xf32>
  %y = graph.matmul(%w, %x) : tensor<512x3xf32>
  func.return %y : tensor<512x3xf32>
}

// -----

// CHECK-LABEL: @table
// CHECK-NEXT: %[[W:.*]] = graph.constant {{.*}} : tensor<512x512xf16>
// CHECK-NEXT: %[[R:.*]] = graph.gather(%[[W]], %i)
// CHECK-NEXT: graph.cast(%[[R]]) {dtype = "float32"}
func.func @table(%i: tensor<2xi64>) -> tensor<2x512xf32> {
  %w = graph.constant [0.5] : tensor<512x512xf32>
  %y = graph.gather(%w, %i) : tensor<2x512xf32>
  func.return %y : tensor<2x512xf32>
}

// -----

// CHECK-LABEL: @term_read_twice
// CHECK-NOT: xf16
func.func @term_read_twice(%x: tensor<2x512x512xf32>) -> tensor<2x512x512xf32> {
  %w = graph.constant [0.5] : tensor<512x512xf32>
  %y = graph.add(%x, %w) : tensor<2x512x512xf32>
  func.return %y : tensor<2x512x512xf32>
}
