builtin.module attributes {stepwell.format = 2 : i64, stepwell.sizes = #graph.sizes<[{batch} is axis 0 of input 0 typically 1, {length} is axis 2 of input 0 typically 16], [
  {length floordiv 2} reaches 1 else "a window 2 wide does not fit in length on spatial axis 0" from "net.py:5 (avg_pool1d)",
  {(length floordiv 2) * 2} equals {length} else "the shapes must agree, but length and ((length floordiv 2) * 2) meet" from "net.py:6 (subtract)"]>} {
  func.func @main(%0: tensor<?x1x?xf32, #graph.shape<[{batch}, 1, {length}]>>) -> tensor<?x1x?xf32, #graph.shape<[{batch}, 1, {length}]>> attributes {inputs = ["x"], outputs = ["y"]} {
    %1 = graph.avg_pool(%0) {kernel = [2], strides = [2]} : tensor<?x1x?xf32, #graph.shape<[{batch}, 1, {length floordiv 2}]>> from "net.py:5 (avg_pool1d)"
    %2, %3 = graph.filter_taps() {stretch = [{length floordiv 2}, {(length floordiv 2) * 2}, "half_pixel", none, [0, 1], false], filter = [none, false, false], dtype = "float32"} : tensor<?x2xi32, #graph.shape<[{(length floordiv 2) * 2}, 2]>>, tensor<?x2xf32, #graph.shape<[{(length floordiv 2) * 2}, 2]>> from "net.py:5 (resize1d)"
    %4 = graph.resample(%1, %2, %3) {axis = 2} : tensor<?x1x?xf32, #graph.shape<[{batch}, 1, {(length floordiv 2) * 2}]>> from "net.py:5 (resize1d)"
    %5 = graph.conform(%4) {shape = [{batch}, 1, {length}]} : tensor<?x1x?xf32, #graph.shape<[{batch}, 1, {length}]>> from "net.py:6 (subtract)"
    %6 = graph.subtract(%0, %5) : tensor<?x1x?xf32, #graph.shape<[{batch}, 1, {length}]>> from "net.py:6 (subtract)"
    %7 = graph.extents() {sizes = [{length}], shape = [], dtype = "float32"} : tensor<f32> from "net.py:6 (divide)"
    %8 = graph.divide(%6, %7) : tensor<?x1x?xf32, #graph.shape<[{batch}, 1, {length}]>> from "net.py:6 (divide)"
    func.return %8 : tensor<?x1x?xf32, #graph.shape<[{batch}, 1, {length}]>>
  }
}
