// RUN: stepwell-opt %s --split-input-file -p rescale-in-floats | filecheck %s

// (x + 8) / 4, with a floor of 0. The offset is the bias, 2, and 1/4 + 1/8 for the two roundings.
func.func @main(%x: tensor<5xi32>) -> tensor<5xi8> attributes {inputs = ["x"], outputs = ["y"]} {
  %bias = graph.constant 8 : tensor<i32>
  %half = graph.constant 1073741824 : tensor<i32>
  %one = graph.constant 1 : tensor<i32>
  %zero = graph.constant -3 : tensor<i8>
  %sum = graph.add(%x, %bias) : tensor<5xi32>
  %scaled = graph.rescale(%sum, %half, %one) : tensor<5xi32>
  %steps = graph.cast(%scaled) {dtype = "float32"} : tensor<5xf32>
  %y = graph.requantise(%steps, %zero) {low = -3} : tensor<5xi8>
  func.return %y : tensor<5xi8>
}
// CHECK-LABEL: func.func @main
// CHECK-NOT: graph.rescale
// CHECK: graph.constant [0.25]
// CHECK: graph.constant [2.375]
// CHECK-NOT: graph.where
// CHECK: graph.requantise

// -----

// These stay: codes of 16 bits, and a sum whose parts are not known.
func.func @main(%x: tensor<5xi32>, %z: tensor<5xi32>) -> (tensor<5xi16>, tensor<5xi8>) attributes {inputs = ["x", "z"], outputs = ["wide", "y"]} {
  %half = graph.constant 1073741824 : tensor<i32>
  %one = graph.constant 1 : tensor<i32>
  %zero16 = graph.constant 0 : tensor<i16>
  %zero = graph.constant 0 : tensor<i8>
  %first = graph.rescale(%x, %half, %one) : tensor<5xi32>
  %steps16 = graph.cast(%first) {dtype = "float32"} : tensor<5xf32>
  %wide = graph.requantise(%steps16, %zero16) : tensor<5xi16>
  %sum = graph.add(%x, %z) : tensor<5xi32>
  %second = graph.rescale(%sum, %half, %one) : tensor<5xi32>
  %steps = graph.cast(%second) {dtype = "float32"} : tensor<5xf32>
  %y = graph.requantise(%steps, %zero) : tensor<5xi8>
  func.return %wide, %y : tensor<5xi16>, tensor<5xi8>
}
// CHECK-LABEL: func.func @main
// CHECK-COUNT-2: graph.rescale
