builtin.module attributes {stepwell.format = 2 : i64, stepwell.sizes = #graph.sizes<[{?0} typically 4 from "net.py:3 (compress)", {?1} typically 128 from "net.py:7 (while_loop)", {?2} typically 16 from "net.py:7 (while_loop)", {?3} typically 16 from "net.py:7 (while_loop)", {?4} typically 128 from "net.py:7 (while_loop)", {?5} typically 1 from "net.py:8 (random_normal)"], [
  0 reaches {max(?0 - 4, 0)} else "it would read outside axis 0 of a int64 4 tensor" from "net.py:3 (compress)"]>, stepwell.target = "c"} {
  func.func @main(%0: tensor<4xf32>) -> (tensor<?xf32, #graph.shape<[{?0}]>>, tensor<?xi32, #graph.shape<[{?3}]>>, tensor<?xf32, #graph.shape<[{?0}]>>) attributes {inputs = ["x"], outputs = ["output0", "output1", "output2"]} {
    %1 = graph.constant [0.0] : tensor<f32>
    %2 = graph.greater(%0, %1) : tensor<4xi1> from "net.py:3 (greater)"
    %3, %4 = graph.true_positions(%2) : tensor<4xi64>, tensor<1xi64> from "net.py:3 (compress)"
    graph.measure(%4) [{?0}] from "net.py:3 (compress)"
    %5 = graph.slice(%3) {starts = [0], steps = [1], shape = [{?0}]} : tensor<?xi64, #graph.shape<[{?0}]>> from "net.py:3 (compress)"
    %6 = graph.gather(%0, %5) : tensor<?xf32, #graph.shape<[{?0}]>> from "net.py:3 (compress)"
    %7 = graph.if(%6) [] when {min(max(?0 - 2, 0), 1)} : tensor<?xf32, #graph.shape<[{?0}]>> from "net.py:4 (cond)" {
    ^bb0(%8: tensor<?xf32, #graph.shape<[{?0}]>>):
      %9 = graph.negative(%8) : tensor<?xf32, #graph.shape<[{?0}]>> from "net.py:4 (cond)"
      graph.yield %9
    } {
    ^bb0(%10: tensor<?xf32, #graph.shape<[{?0}]>>):
      graph.yield %10
    }
    %8 = graph.constant [] : tensor<0xi32>
    %9 = graph.max(%7) {axes = [0]} : tensor<f32> from "net.py:7 (while_loop)"
    %10 = graph.constant [1.0] : tensor<f32>
    %11 = graph.greater(%9, %10) : tensor<i1> from "net.py:7 (while_loop)"
    %12 = graph.cast(%11) {dtype = "int64"} : tensor<i64> from "net.py:7 (while_loop)"
    graph.measure(%12) [{?1}] from "net.py:7 (while_loop)"
    %13, %14 = graph.loop(%7, %8) [{?2}, {?3}] when {?1} carrying 2 : tensor<?xf32, #graph.shape<[{?0}]>>, tensor<?xi32, #graph.shape<[{?3}]>> from "net.py:7 (while_loop)" {
    ^bb0(%15: tensor<?xf32, #graph.shape<[{?0}]>>, %16: tensor<?xi32, #graph.shape<[{?3}]>>):
      %17 = graph.constant [2.0] : tensor<f32>
      %18 = graph.divide(%15, %17) : tensor<?xf32, #graph.shape<[{?0}]>> from "net.py:7 (while_loop)"
      %19 = graph.extents() {sizes = [{?3}], shape = [1], dtype = "int32"} : tensor<1xi32> from "net.py:7 (while_loop)"
      %20 = graph.concat(%16, %19) {axis = 0} : tensor<?xi32, #graph.shape<[{?3 + 1}]>> from "net.py:7 (while_loop)"
      %21 = graph.max(%18) {axes = [0]} : tensor<f32> from "net.py:7 (while_loop)"
      %22 = graph.constant [1.0] : tensor<f32>
      %23 = graph.greater(%21, %22) : tensor<i1> from "net.py:7 (while_loop)"
      %24 = graph.cast(%23) {dtype = "int64"} : tensor<i64> from "net.py:7 (while_loop)"
      graph.measure(%24) [{?4}] from "net.py:7 (while_loop)"
      graph.yield %18, %20 when {?4} needs [
        2147483647 reaches {?3} else "?3 is not a value of type int32" from "net.py:7 (while_loop)"]
    }
    %15 = graph.draw() [{?5}] : tensor<4xui32> from "net.py:8 (random_normal)"
    %16 = graph.slice(%15) {starts = [0], steps = [1], shape = [2]} : tensor<2xui32> from "net.py:8 (random_normal)"
    %17 = graph.slice(%15) {starts = [2], steps = [1], shape = [1]} : tensor<1xui32> from "net.py:8 (random_normal)"
    %18 = graph.reshape(%17) {shape = []} : tensor<ui32> from "net.py:8 (random_normal)"
    %19 = graph.cast(%18) {dtype = "int64"} : tensor<i64> from "net.py:8 (random_normal)"
    %20 = graph.slice(%15) {starts = [3], steps = [1], shape = [1]} : tensor<1xui32> from "net.py:8 (random_normal)"
    %21 = graph.reshape(%20) {shape = []} : tensor<ui32> from "net.py:8 (random_normal)"
    %22 = graph.cast(%21) {dtype = "int64"} : tensor<i64> from "net.py:8 (random_normal)"
    %23 = graph.constant [32] : tensor<i64>
    %24 = graph.left_shift(%22, %23) : tensor<i64> from "net.py:8 (random_normal)"
    %25 = graph.bitwise_or(%19, %24) : tensor<i64> from "net.py:8 (random_normal)"
    %26 = graph.split_key(%16, %25) : tensor<2xui32> from "net.py:8 (random_normal)"
    %27 = graph.extents() {sizes = [{?5}], shape = []} : tensor<i64> from "net.py:8 (random_normal)"
    %28 = graph.split_key(%26, %27) : tensor<2xui32> from "net.py:8 (random_normal)"
    %29 = graph.random_normal(%28) {shape = [{?0}], dtype = "float32"} : tensor<?xf32, #graph.shape<[{?0}]>> from "net.py:8 (random_normal)"
    func.return %13, %14, %29 : tensor<?xf32, #graph.shape<[{?0}]>>, tensor<?xi32, #graph.shape<[{?3}]>>, tensor<?xf32, #graph.shape<[{?0}]>>
  }
}
