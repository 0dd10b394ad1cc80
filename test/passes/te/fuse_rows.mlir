// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p graph-to-te,fuse-stages,choose-layouts,choose-strategies,fuse-rows | filecheck %s

// A softmax far larger than the cache runs a few rows at a time.
// CHECK-LABEL: inputs = ["large"]
// CHECK: schedule <{{.*}}] at 1>
// CHECK: schedule <{{.*}}] at 1>
// CHECK: schedule <"{{.*}}" [parallel d0{{.*}}]>
// CHECK-NOT: schedule
// CHECK: func.return
func.func @main(%large: tensor<4096x1024xf32>) -> tensor<4096x1024xf32> {
  %y = graph.softmax(%large) : tensor<4096x1024xf32>
  func.return %y : tensor<4096x1024xf32>
}

// -----

// A stage whose result the caller sees is computed whole.
// CHECK-LABEL: inputs = ["seen"]
// CHECK-NOT: ] at
// CHECK: func.return
func.func @main(%seen: tensor<4096x1024xf32>) -> (tensor<4096x1024xf32>, tensor<4096xf32>) {
  %e = graph.exp(%seen) : tensor<4096x1024xf32>
  %y = graph.sum(%e) {axes = [1]} : tensor<4096xf32>
  func.return %e, %y : tensor<4096x1024xf32>, tensor<4096xf32>
}
