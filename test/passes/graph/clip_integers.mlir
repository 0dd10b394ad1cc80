// RUN: stepwell-opt %s -p clip-integers --target cortex-m4 | filecheck %s
// RUN: stepwell-opt %s -p clip-integers --target x86-64-v3 | filecheck %s --check-prefix OTHER

// OTHER-NOT: graph.whole
func.func @main(%x: tensor<2x8xi8>, %n: tensor<2x4xi32>, %f: tensor<2x4xf32>)
    -> (tensor<2x4xi8>, tensor<2x4xi8>, tensor<2x4xi8>) {
  %w = graph.constant [99] : tensor<4x8xi8>
  %s = graph.constant [0.25] : tensor<f32>
  %z = graph.constant [7] : tensor<i8>
  // Eight products of bytes are small.
  // CHECK: graph.dense
  // CHECK: graph.whole
  // CHECK: graph.maximum
  // CHECK: graph.minimum
  %sums = graph.dense(%x, %w) {out_dtype = "int32"} : tensor<2x4xi32>
  %real = graph.cast(%sums) {dtype = "float32"} : tensor<2x4xf32>
  %steps = graph.multiply(%real, %s) : tensor<2x4xf32>
  %a = graph.requantise(%steps, %z) {low = 7, high = 127} : tensor<2x4xi8>
  // Any int32 may be too large to round by an add, and any float may be NaN.
  // CHECK-NOT: graph.whole
  // CHECK: graph.requantise
  // CHECK-NEXT: graph.requantise
  %wide = graph.cast(%n) {dtype = "float32"} : tensor<2x4xf32>
  %large = graph.multiply(%wide, %s) : tensor<2x4xf32>
  %b = graph.requantise(%large, %z) : tensor<2x4xi8>
  %c = graph.requantise(%f, %z) : tensor<2x4xi8>
  func.return %a, %b, %c : tensor<2x4xi8>, tensor<2x4xi8>, tensor<2x4xi8>
}
