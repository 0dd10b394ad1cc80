// RUN: stepwell-opt %s --target x86-64-v3 -p graph-to-te,fuse-stages,choose-layouts,append-in-place | stepwell-opt | filecheck %s
// RUN: stepwell-opt %s --target x86-64-v3 -p graph-to-te,fuse-stages,choose-layouts,append-in-place,te-to-loop | stepwell-opt | filecheck %s --check-prefix LOOP

// Keys lie in panels of positions, and values in panels of their last axis. What no contraction
// reads has just its length outermost. A value that is added to at the front is left alone.
// CHECK: func.func @main(
// CHECK-SAME: #te.layout<[d0 by 16, d1, d0]>
// CHECK-SAME: #te.layout<[d0 by 64, d1 by 16, d0, d1]>
// CHECK: te.compute "concat" {{.*}} #te.layout<[d0 by 16, d1, d0]>
// CHECK-NEXT: fixed appends d0>
// CHECK: te.compute "concat" {{.*}} #te.layout<[d0 by 64, d1 by 16, d0, d1]>
// CHECK-NEXT: fixed appends d0>
// CHECK: te.compute "concat" {{.*}} #te.layout<[d1, d0]>
// CHECK-NEXT: fixed appends d1>
// CHECK: te.compute "concat"
// CHECK-NOT: appends
// CHECK: func.return

// LOOP: func.func {{.*}}@kernel_concat
// LOOP: loop.for %{{.*}} < 3
// LOOP-NOT: select
// LOOP: func.return
// LOOP: plan.output "keys" {{.*}} store = [0 : i64, 16 : i64, 1 : i64]
// LOOP: plan.output "values" {{.*}} store = [0 : i64, 64 : i64, 16 : i64]
// LOOP: plan.output "columns" {{.*}} store = [1 : i64, 1 : i64, 1 : i64]
// LOOP-NOT: store =
builtin.module attributes {
    stepwell.sizes = #graph.sizes<[{n} is axis 0 of input 0 typically 64], []>,
    stepwell.carry = [["keys", "k"], ["values", "v"], ["columns", "c"], ["front", "f"]]} {
  func.func @main(
      %k: tensor<?x32xf32, #graph.shape<[{n}, 32]>>, %v: tensor<?x32xf32, #graph.shape<[{n}, 32]>>,
      %c: tensor<3x?xf32, #graph.shape<[3, {n}]>>, %f: tensor<?x32xf32, #graph.shape<[{n}, 32]>>,
      %x: tensor<3x32xf32>) -> (
      tensor<?x32xf32, #graph.shape<[{n + 3}, 32]>>, tensor<?x32xf32, #graph.shape<[{n + 3}, 32]>>,
      tensor<3x?xf32, #graph.shape<[3, {n + 32}]>>, tensor<?x32xf32, #graph.shape<[{n + 3}, 32]>>,
      tensor<3x32xf32>) {
    %keys = graph.concat(%k, %x) {axis = 0} : tensor<?x32xf32, #graph.shape<[{n + 3}, 32]>>
    %values = graph.concat(%v, %x) {axis = 0} : tensor<?x32xf32, #graph.shape<[{n + 3}, 32]>>
    %columns = graph.concat(%c, %x) {axis = 1} : tensor<3x?xf32, #graph.shape<[3, {n + 32}]>>
    %front = graph.concat(%x, %f) {axis = 0} : tensor<?x32xf32, #graph.shape<[{n + 3}, 32]>>
    %t = graph.transpose(%keys) {axes = [1, 0]} : tensor<32x?xf32, #graph.shape<[32, {n + 3}]>>
    %scores = graph.matmul(%x, %t) : tensor<3x?xf32, #graph.shape<[3, {n + 3}]>>
    %y = graph.matmul(%scores, %values) : tensor<3x32xf32>
    func.return %keys, %values, %columns, %front, %y :
      tensor<?x32xf32, #graph.shape<[{n + 3}, 32]>>, tensor<?x32xf32, #graph.shape<[{n + 3}, 32]>>,
      tensor<3x?xf32, #graph.shape<[3, {n + 32}]>>, tensor<?x32xf32, #graph.shape<[{n + 3}, 32]>>,
      tensor<3x32xf32>
  }
}
