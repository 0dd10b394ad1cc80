// RUN: stepwell-opt %s --split-input-file -p find-attention | filecheck %s

// CHECK-LABEL: @grouped_and_capped
// CHECK: %[[SPANS:.*]] = graph.unmasked_spans
// CHECK: graph.attention(%q, %k, %v, %[[SPANS]], {{.*}}) {scale = 0.25, softcap = 8.0, given = ["spans", "bias"], hides = true, undefined = "nan"}
// CHECK-NOT: softmax
func.func @grouped_and_capped(%q: tensor<1x4x3x8xf32>, %k: tensor<1x2x99x8xf32>, %v: tensor<1x2x99x8xf32>, %seen: tensor<3x99xi1>) -> tensor<1x4x3x8xf32> {
  %keys = graph.repeat(%k) {repeats = [1, 2, 1, 1]} : tensor<1x4x99x8xf32>
  %values = graph.repeat(%v) {repeats = [1, 2, 1, 1]} : tensor<1x4x99x8xf32>
  %columns = graph.transpose(%keys) {axes = [0, 1, 3, 2]} : tensor<1x4x8x99xf32>
  %raw = graph.matmul(%q, %columns) : tensor<1x4x3x99xf32>
  %small = graph.constant [32.0] : tensor<f32>
  %cap = graph.constant [8.0] : tensor<f32>
  %scaled = graph.divide(%raw, %small) : tensor<1x4x3x99xf32>
  %bent = graph.tanh(%scaled) : tensor<1x4x3x99xf32>
  %capped = graph.multiply(%cap, %bent) : tensor<1x4x3x99xf32>
  %never = graph.constant [-3.0e38] : tensor<f32>
  %masked = graph.where(%seen, %capped, %never) : tensor<1x4x3x99xf32>
  %shares = graph.softmax(%masked) : tensor<1x4x3x99xf32>
  %y = graph.matmul(%shares, %values) : tensor<1x4x3x8xf32>
  func.return %y : tensor<1x4x3x8xf32>
}

// -----

// CHECK-LABEL: @shares_are_read
// CHECK-NOT: graph.attention
func.func @shares_are_read(%q: tensor<2x8x8xf32>) -> (tensor<2x8x8xf32>, tensor<2x8x8xf32>) {
  %raw = graph.matmul(%q, %q) : tensor<2x8x8xf32>
  %shares = graph.softmax(%raw) : tensor<2x8x8xf32>
  %y = graph.matmul(%shares, %q) : tensor<2x8x8xf32>
  func.return %y, %shares : tensor<2x8x8xf32>, tensor<2x8x8xf32>
}

// -----

// CHECK-LABEL: @over_the_queries
// CHECK-NOT: graph.attention
func.func @over_the_queries(%q: tensor<2x8x8xf32>) -> tensor<2x8x8xf32> {
  %raw = graph.matmul(%q, %q) : tensor<2x8x8xf32>
  %shares = graph.softmax(%raw) {axis = 1} : tensor<2x8x8xf32>
  %y = graph.matmul(%shares, %q) : tensor<2x8x8xf32>
  func.return %y : tensor<2x8x8xf32>
}
