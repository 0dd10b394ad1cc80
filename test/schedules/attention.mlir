// RUN: stepwell-opt %s --target x86-64-v3 -p graph-to-te,fuse-stages,choose-layouts,choose-strategies,fuse-rows | filecheck %s

// Scores and shares are computed a band at a time, inside the product with the values.
// CHECK: "attention.scores"
// CHECK: "contraction {{.*}} at 2>
// CHECK: "attention.exp"
// CHECK: at 2>
// CHECK: "attention.values"
// CHECK: "contraction {{.*}} [parallel d1, parallel d2 by 24,
func.func @main(%q: tensor<1x6x96x64xf32>, %k: tensor<1x2x200x64xf32>, %v: tensor<1x2x200x64xf32>, %spans: tensor<1x96x2xi64>) -> tensor<1x6x96x64xf32> {
  %y = graph.attention(%q, %k, %v, %spans) {scale = 0.125, given = ["spans"]} : tensor<1x6x96x64xf32>
  func.return %y : tensor<1x6x96x64xf32>
}
