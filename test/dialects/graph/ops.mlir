// RUN: stepwell-opt %s --print-op-generic | stepwell-opt | filecheck %s

// The checks repeat the input, so what is printed also parses.
func.func @main(%x: tensor<1x2x4x4xf32>, %n: tensor<3xui8>) -> (tensor<1x1x2x2xf32>, tensor<3xf16>) attributes {inputs = ["donn\C3\A9es", "n"], outputs = ["y", "half"]} {
  %w = graph.constant [1.0, -0.0] : tensor<1x2x1x1xf32>
  %odd = graph.constant [-inf, inf, nan] : tensor<3xf32>
  %flags = graph.constant [true, false] : tensor<2xi1>
  %large = graph.constant "0123456789abcdef0123456789abcdef" : tensor<100xi8>
  %c = graph.conv(%x, %w) {strides = [2, 2], pads = "same_upper"} : tensor<1x1x2x2xf32> from "\C3\A9tage \221\22"
  %y = graph.relu(%c) : tensor<1x1x2x2xf32>
  %half = graph.cast(%n) {dtype = "float16"} : tensor<3xf16>
  func.return %y, %half : tensor<1x1x2x2xf32>, tensor<3xf16>
}

// CHECK: func.func @main(%x: tensor<1x2x4x4xf32>, %n: tensor<3xui8>) -> (tensor<1x1x2x2xf32>, tensor<3xf16>) attributes {inputs = ["donn\C3\A9es", "n"], outputs = ["y", "half"]} {
// CHECK-NEXT:   %w = graph.constant [1.0, -0.0] : tensor<1x2x1x1xf32>
// CHECK-NEXT:   %odd = graph.constant [-inf, inf, nan] : tensor<3xf32>
// CHECK-NEXT:   %flags = graph.constant [true, false] : tensor<2xi1>
// CHECK-NEXT:   %large = graph.constant "0123456789abcdef0123456789abcdef" : tensor<100xi8>
// CHECK-NEXT:   %c = graph.conv(%x, %w) {strides = [2, 2], pads = "same_upper"} : tensor<1x1x2x2xf32> from "\C3\A9tage \221\22"
// CHECK-NEXT:   %y = graph.relu(%c) : tensor<1x1x2x2xf32>
// CHECK-NEXT:   %half = graph.cast(%n) {dtype = "float16"} : tensor<3xf16>
// CHECK-NEXT:   func.return %y, %half : tensor<1x1x2x2xf32>, tensor<3xf16>
// CHECK-NEXT: }
