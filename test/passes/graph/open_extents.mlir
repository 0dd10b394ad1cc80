// RUN: stepwell-opt %s -p simplify,fold-constants | filecheck %s
// RUN: stepwell-opt %s -p graph-to-te | filecheck %s --check-prefix TE

// A view that changes nothing is dropped, and what an open size decides is never folded.
// CHECK-NOT: graph.reshape
// CHECK: graph.conform
// CHECK: graph.extents() {sizes = [{n}], shape = []

// The formulas' demands join the module's.
// TE: {(n floordiv 2) * 2} equals {n} else "the shapes must agree{{.*}}" from "join"
// TE-SAME: stepwell.format = 2

builtin.module attributes {stepwell.sizes = #graph.sizes<[{n} is axis 0 of input 0 typically 8], []>} {
  func.func @main(%x: tensor<?xi64, #graph.shape<[{n}]>>) -> tensor<?xi64, #graph.shape<[{n}]>> {
    %same = graph.reshape(%x) {shape = [{n}]} : tensor<?xi64, #graph.shape<[{n}]>>
    %even = graph.slice(%same) {starts = [0], steps = [2], shape = [{n floordiv 2}]} : tensor<?xi64, #graph.shape<[{n floordiv 2}]>>
    %twice = graph.repeat(%even) {repeats = [2]} : tensor<?xi64, #graph.shape<[{(n floordiv 2) * 2}]>>
    %whole = graph.conform(%twice) {shape = [{n}]} : tensor<?xi64, #graph.shape<[{n}]>> from "join"
    %count = graph.extents() {sizes = [{n}], shape = []} : tensor<i64>
    %y = graph.add(%whole, %count) : tensor<?xi64, #graph.shape<[{n}]>>
    func.return %y : tensor<?xi64, #graph.shape<[{n}]>>
  }
}
