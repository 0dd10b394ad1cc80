// RUN: stepwell-opt %s | stepwell-opt | FileCheck %s
// RUN: stepwell-opt %s -p simplify,fold-constants | FileCheck %s --check-prefix=FOLDED
// RUN: stepwell-opt %s -p graph-to-te,fuse-stages | stepwell-opt | FileCheck %s --check-prefix=TE
// RUN: stepwell-opt %s -p graph-to-te,fuse-stages,outline-kernels | stepwell-opt | FileCheck %s --check-prefix=PLAN

builtin.module attributes {stepwell.format = 2 : i64, stepwell.sizes = #graph.sizes<[{?0} typically 4 from "count", {?1} typically 4 from "if", {?2} typically 16 from "loop", {?3} typically 64 from "loop"], []>} {
  func.func @main(%x: tensor<8xf32>, %n: tensor<i64>) -> tensor<?xf32, #graph.shape<[{?3}]>> {
    graph.measure(%n) [{?0}] from "count"
    %y = graph.if(%x) [{?1}] when {?0 - 2} : tensor<?xf32, #graph.shape<[{?1}]>> from "if" {
    ^bb0(%a: tensor<8xf32>):
      %part = graph.slice(%a) {starts = [0], steps = [1], shape = [{?0}]} : tensor<?xf32, #graph.shape<[{?0}]>> from "slice"
      %up = graph.relu(%part) : tensor<?xf32, #graph.shape<[{?0}]>> from "relu"
      graph.yield %up
    } {
    ^bb0(%b: tensor<8xf32>):
      %one = graph.constant [1.0] : tensor<1xf32>
      %minus = graph.negative(%one) : tensor<1xf32>
      graph.yield %minus
    }
    %last, %all = graph.loop(%y) [{?2}, {?3}] trips 3 carrying 1 : tensor<?xf32, #graph.shape<[{?1}]>>, tensor<?xf32, #graph.shape<[{?3}]>> from "loop" {
    ^bb0(%s: tensor<?xf32, #graph.shape<[{?1}]>>):
      %t = graph.exp(%s) : tensor<?xf32, #graph.shape<[{?1}]>> from "exp"
      graph.yield %t, %t when {?0 - ?2}
    }
    func.return %all : tensor<?xf32, #graph.shape<[{?3}]>>
  }
}

// CHECK:      graph.measure(%n) [{?0}] from "count"
// CHECK:      %y = graph.if(%x) [{?1}] when {?0 - 2} : tensor<?xf32, #graph.shape<[{?1}]>> from "if" {
// CHECK:      graph.loop(%y) [{?2}, {?3}] trips 3 carrying 1
// CHECK:        graph.yield %t, %t when {?0 - ?2}

// A pass on the graph sees each region.
// FOLDED:     graph.constant [-1.0]
// FOLDED-NOT: graph.negative

// The slice is fused, and what it demands stays in its branch.
// TE:      stepwell.sizes = #graph.sizes<{{.*}}, []>
// TE:      graph.if
// TE:        te.compute "relu"
// TE-NOT:    te.compute
// TE:        graph.yield %{{.*}} needs [
// TE-NEXT:     else "it would read outside axis 0 of a float32 8 tensor" from "slice"]

// A kernel numbers its own symbols.
// PLAN:      func.func @kernel_exp_{{.*}}(%{{.*}}: tensor<?xf32, #graph.shape<[{?0}]>>
// PLAN:      func.func @main()
// PLAN:      plan.read %{{.*}} {source = "count", symbols = ["?0"]}
// PLAN:      %[[Y:.*]] = plan.arena
// PLAN-NEXT: plan.jump "else 0" {{.*}}{-?0 + 3}
// PLAN-NEXT: plan.demand
// PLAN:      plan.assign {source = "if", symbols = ["?1"], values = [#graph.extent<{?0}>]}
// A branch writes straight into the result.
// PLAN-NEXT: plan.launch @kernel_relu_{{.*}}, %[[Y]])
// PLAN-NEXT: plan.jump "end 1"
// PLAN-NEXT: plan.label "else 0"
// PLAN:      plan.label "loop 2"
// PLAN:      plan.launch @kernel_exp_{{.*}} symbols = ["?1"]
// PLAN-NEXT: plan.copy {{.*}} offset = #graph.extent<{?3 * 4}>
// PLAN-NEXT: plan.copy {{.*}} offset = #builtin.int<0>
// PLAN-NEXT: plan.assign
// PLAN-NEXT: plan.jump "loop 2"
