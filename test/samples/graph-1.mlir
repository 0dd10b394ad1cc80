builtin.module attributes {stepwell.format = 1 : i64, stepwell.target = "x86-64-v3"} {
  func.func @main(%0: tensor<1x3x6x6xf32>) -> (tensor<1x36xf32>, tensor<1x36xf32>) attributes {inputs = ["image"], outputs = ["pooled", "softmax:0"]} {
    %1 = graph.constant "d4801c1898435ba62c9ea4b322e406fb" : tensor<4x3x3x3xf32>
    %2 = graph.conv(%0, %1) {pads = [1, 1, 1, 1]} : tensor<1x4x6x6xf32> from "stem"
    %3 = graph.constant [1.0, -1.0, 0.5, 0.0] : tensor<4xf32>
    %4 = graph.reshape(%3) {shape = [4, 1, 1]} : tensor<4x1x1xf32> from "bias_add"
    %5 = graph.add(%2, %4) : tensor<1x4x6x6xf32> from "bias_add"
    %6 = graph.relu(%5) : tensor<1x4x6x6xf32> from "relu"
    %7 = graph.max_pool(%6) {kernel = [2, 2], strides = [2, 2]} : tensor<1x4x3x3xf32> from "max_pool2d"
    %8 = graph.reshape(%7) {shape = [1, 36]} : tensor<1x36xf32> from "batch_flatten"
    %9 = graph.softmax(%8) : tensor<1x36xf32> from "softmax"
    func.return %8, %9 : tensor<1x36xf32>, tensor<1x36xf32>
  }
}
