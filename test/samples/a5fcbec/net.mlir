builtin.module attributes {stepwell.format = 1 : i64, stepwell.target = "x86-64-v2"} {
  func.func @main(%0: tensor<2x10xf32>) -> tensor<2x8xf32> attributes {inputs = ["x"], outputs = ["y"]} {
    %1 = graph.constant "509a7c8414b535d7bca464c59f138a19" : tensor<8x10xf32>
    %2 = graph.dense(%0, %1) : tensor<2x8xf32> from "layer"
    %3 = graph.relu(%2) : tensor<2x8xf32> from "layer"
    %4 = graph.softmax(%3) : tensor<2x8xf32> from "layer"
    func.return %4 : tensor<2x8xf32>
  }
}
