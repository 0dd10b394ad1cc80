// RUN: stepwell-opt %s --split-input-file --check -p keep-channels-first | filecheck %s

// Between two convolutions, no transpose and no padding of pixels is left.
func.func @main(%x: tensor<1x3x6x7xf32>, %w: tensor<4x3x1x1xf32>, %b: tensor<4xf32>, %v: tensor<2x8x3x3xf32>) -> tensor<1x2x5x7xf32> attributes {inputs = ["x", "w", "b", "v"], outputs = ["y"]} {
  %first = graph.conv(%x, %w) : tensor<1x4x6x7xf32>
  %last = graph.transpose(%first) {axes = [0, 2, 3, 1]} : tensor<1x6x7x4xf32>
  %sum = graph.add(%last, %b) : tensor<1x6x7x4xf32>
  %both = graph.concat(%sum, %last) {axis = -1} : tensor<1x6x7x8xf32>
  %padded = graph.pad(%both) {pads = [0, 1, 0, 0, 0, 0, 2, 0]} : tensor<1x7x9x8xf32>
  %back = graph.transpose(%padded) {axes = [0, 3, 1, 2]} : tensor<1x8x7x9xf32>
  %y = graph.conv(%back, %v) : tensor<1x2x5x7xf32>
  func.return %y : tensor<1x2x5x7xf32>
}
// CHECK-LABEL: func.func @main
// CHECK: [[FIRST:%.*]] = graph.conv
// CHECK: [[SUM:%.*]] = graph.add([[FIRST]],
// CHECK-NEXT: [[BOTH:%.*]] = graph.concat([[SUM]], [[FIRST]]) {axis = 1}
// CHECK-NEXT: graph.conv([[BOTH]], {{.*}}) {pads = [1, 0, 0, 2]}

// -----

// Padding with the zero point is padding with 0, once centred.
func.func @main(%x: tensor<1x4x4x2xi8>, %w: tensor<2x2x3x3xi16>) -> tensor<1x2x4x4xi32> attributes {inputs = ["x", "w"], outputs = ["y"]} {
  %zero = graph.constant -5 : tensor<i8>
  %padded = graph.pad(%x) {pads = [0, 1, 1, 0, 0, 1, 1, 0], value = -5} : tensor<1x6x6x2xi8>
  %image = graph.transpose(%padded) {axes = [0, 3, 1, 2]} : tensor<1x2x6x6xi8>
  %steps = graph.centre(%image, %zero) : tensor<1x2x6x6xi16>
  %y = graph.conv(%steps, %w) {out_dtype = "int32"} : tensor<1x2x4x4xi32>
  func.return %y : tensor<1x2x4x4xi32>
}
// CHECK-LABEL: func.func @main
// CHECK-NOT: graph.pad
// CHECK: graph.conv({{.*}}) {pads = [1, 1, 1, 1]

// -----

// These stay: another value than 0, padded channels, and a transpose of what is no image.
func.func @main(%x: tensor<1x2x4x4xf32>, %w: tensor<2x2x1x1xf32>, %v: tensor<2x3x1x1xf32>) -> (tensor<1x2x5x4xf32>, tensor<1x2x4x4xf32>, tensor<1x4x4x2xf32>) attributes {inputs = ["x", "w", "v"], outputs = ["a", "b", "c"]} {
  %ones = graph.pad(%x) {pads = [0, 0, 1, 0, 0, 0, 0, 0], value = 1.0} : tensor<1x2x5x4xf32>
  %a = graph.conv(%ones, %w) : tensor<1x2x5x4xf32>
  %wider = graph.pad(%x) {pads = [0, 1, 0, 0, 0, 0, 0, 0]} : tensor<1x3x4x4xf32>
  %b = graph.conv(%wider, %v) : tensor<1x2x4x4xf32>
  %keys = graph.transpose(%x) {axes = [0, 2, 3, 1]} : tensor<1x4x4x2xf32>
  %c = graph.relu(%keys) : tensor<1x4x4x2xf32>
  func.return %a, %b, %c : tensor<1x2x5x4xf32>, tensor<1x2x4x4xf32>, tensor<1x4x4x2xf32>
}
// CHECK-LABEL: func.func @main
// CHECK: graph.pad
// CHECK: graph.pad
// CHECK: graph.transpose
// CHECK-NEXT: graph.relu
