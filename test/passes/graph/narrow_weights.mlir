// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p narrow-weights | filecheck %s
// RUN: stepwell-opt %s --split-input-file --target x86-64-v2 -p narrow-weights | filecheck %s --check-prefix=NO-F16C

// NO-F16C-NOT: xf16
// NO-F16C: graph.from_bfloat16

// CHECK-LABEL: @exact
// CHECK-NEXT: %[[W:.*]] = graph.constant {{.*}} : tensor<512x512xf16>
// CHECK-NEXT: %[[WIDE:.*]] = graph.cast(%[[W]]) {dtype = "float32"}
// CHECK-NEXT: graph.dense(%x, %[[WIDE]]) : tensor<1x512xf32>
func.func @exact(%x: tensor<1x512xf32>) -> tensor<1x512xf32> {
  %w = graph.constant [1025.0] : tensor<512x512xf32>
  %y = graph.dense(%x, %w) : tensor<1x512xf32>
  func.return %y : tensor<1x512xf32>
}

// -----

// The weights are 2^-30, which only bfloat16 holds.
// CHECK-LABEL: @scaled
// CHECK: graph.constant {{.*}}0.00024414
// CHECK: %[[X:.*]] = graph.multiply(%x
// CHECK: %[[WIDE:.*]] = graph.cast
// CHECK-NEXT: graph.dense(%[[X]], %[[WIDE]])
func.func @scaled(%x: tensor<1x512xf32>) -> tensor<1x512xf32> {
  %w = graph.constant [9.313225746154785e-10] : tensor<512x512xf32>
  %y = graph.dense(%x, %w) : tensor<1x512xf32>
  func.return %y : tensor<1x512xf32>
}

// -----

// CHECK-LABEL: @inexact
// CHECK-NOT: 16>
func.func @inexact(%x: tensor<1x512xf32>) -> tensor<1x512xf32> {
  %w = graph.constant [0.1] : tensor<512x512xf32>
  %y = graph.dense(%x, %w) : tensor<1x512xf32>
  func.return %y : tensor<1x512xf32>
}

// -----

// CHECK-LABEL: @small
// CHECK-NOT: 16>
func.func @small(%x: tensor<1x8xf32>) -> tensor<1x8xf32> {
  %w = graph.constant [0.5] : tensor<8x8xf32>
  %y = graph.dense(%x, %w) : tensor<1x8xf32>
  func.return %y : tensor<1x8xf32>
}

// -----

// CHECK-LABEL: @left
// CHECK: %[[T:.*]] = graph.transpose(%x)
// CHECK-NEXT: %[[W:.*]] = graph.constant {{.*}} : tensor<512x512xui16>
// CHECK-NEXT: %[[WIDE:.*]] = graph.from_bfloat16(%[[W]])
// CHECK-NEXT: %[[P:.*]] = graph.dense(%[[T]], %[[WIDE]])
// CHECK-NEXT: graph.transpose(%[[P]])
func.func @left(%x: tensor<512x3xf32>) -> tensor<512x3xf32> {
  %w = graph.constant [0.5] : tensor<512x512xf32>
  %y = graph.matmul(%w, %x) : tensor<512x3xf32>
  func.return %y : tensor<512x3xf32>
}

// -----

// CHECK-LABEL: @table
// CHECK-NEXT: %[[W:.*]] = graph.constant {{.*}} : tensor<512x512xui16>
// CHECK-NEXT: %[[R:.*]] = graph.gather(%[[W]], %i)
// CHECK-NEXT: graph.from_bfloat16(%[[R]])
func.func @table(%i: tensor<2xi64>) -> tensor<2x512xf32> {
  %w = graph.constant [131072.0] : tensor<512x512xf32>
  %y = graph.gather(%w, %i) : tensor<2x512xf32>
  func.return %y : tensor<2x512xf32>
}

// -----

// CHECK-LABEL: @term_read_twice
// CHECK-NOT: 16>
func.func @term_read_twice(%x: tensor<2x512x512xf32>) -> tensor<2x512x512xf32> {
  %w = graph.constant [0.5] : tensor<512x512xf32>
  %y = graph.add(%x, %w) : tensor<2x512x512xf32>
  func.return %y : tensor<2x512x512xf32>
}

// -----

// Either would fit in L2, but not both.
// CHECK-LABEL: @many_layers
// CHECK-COUNT-2: graph.from_bfloat16
func.func @many_layers(%x: tensor<1x200xf32>) -> tensor<1x200xf32> {
  %v = graph.constant [131072.0] : tensor<200x200xf32>
  %w = graph.constant [1048576.0] : tensor<200x200xf32>
  %h = graph.dense(%x, %v) : tensor<1x200xf32>
  %y = graph.matmul(%h, %w) : tensor<1x200xf32>
  func.return %y : tensor<1x200xf32>
}
