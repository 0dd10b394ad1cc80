// RUN: stepwell-opt %s --split-input-file -p use-integers | filecheck %s

// The weights are 1, -2 and 3 steps of 0.5. The relu becomes the least code.
// CHECK-LABEL: @main
// CHECK: graph.centre
// CHECK: graph.constant [1, -2, 3] : tensor<1x3xi16>
// CHECK-NEXT: graph.dense({{.*}}) {out_dtype = "int32"}
// CHECK: graph.constant [0.0625]
// CHECK: graph.requantise({{.*}}) {low = 7, high = 255}
// CHECK-NEXT: func.return
func.func @main(%x: tensor<2x3xui8>) -> tensor<2x1xui8> {
  %s = graph.constant [0.25] : tensor<f32>
  %t = graph.constant [2.0] : tensor<f32>
  %z = graph.constant [7] : tensor<ui8>
  %w = graph.constant [0.5, -1.0, 1.5] : tensor<1x3xf32>
  %a = graph.dequantise(%x, %s, %z) : tensor<2x3xf32>
  %b = graph.dense(%a, %w) : tensor<2x1xf32>
  %c = graph.relu(%b) : tensor<2x1xf32>
  %y = graph.quantise(%c, %t, %z) : tensor<2x1xui8>
  func.return %y : tensor<2x1xui8>
}

// -----

// Weights that no scale makes whole stay floats.
// CHECK-LABEL: @main
// CHECK: graph.dequantise
// CHECK-NEXT: graph.dense({{.*}}) : tensor<2x1xf32>
func.func @main(%x: tensor<2x3xui8>) -> tensor<2x1xf32> {
  %s = graph.constant [0.25] : tensor<f32>
  %z = graph.constant [7] : tensor<ui8>
  %w = graph.constant [0.001, -1.0, 1.5] : tensor<1x3xf32>
  %a = graph.dequantise(%x, %s, %z) : tensor<2x3xf32>
  %y = graph.dense(%a, %w) : tensor<2x1xf32>
  func.return %y : tensor<2x1xf32>
}

// -----

// CHECK-LABEL: @main
// CHECK-NEXT: graph.max_pool({{.*}} : tensor<1x1x2xui8>
// CHECK-NEXT: func.return
func.func @main(%x: tensor<1x1x3xui8>) -> tensor<1x1x2xui8> {
  %s = graph.constant [0.25] : tensor<f32>
  %z = graph.constant [7] : tensor<ui8>
  %a = graph.dequantise(%x, %s, %z) : tensor<1x1x3xf32>
  %b = graph.max_pool(%a) {kernel = [2]} : tensor<1x1x2xf32>
  %y = graph.quantise(%b, %s, %z) : tensor<1x1x2xui8>
  func.return %y : tensor<1x1x2xui8>
}

// -----

// A negative scale turns the order of the codes round.
// CHECK-LABEL: @main
// CHECK: graph.max_pool({{.*}} : tensor<1x1x2xf32>
func.func @main(%x: tensor<1x1x3xui8>) -> tensor<1x1x2xf32> {
  %s = graph.constant [-0.25] : tensor<f32>
  %z = graph.constant [7] : tensor<ui8>
  %a = graph.dequantise(%x, %s, %z) : tensor<1x1x3xf32>
  %y = graph.max_pool(%a) {kernel = [2]} : tensor<1x1x2xf32>
  func.return %y : tensor<1x1x2xf32>
}
