// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p fold-constants,graph-to-te,fuse-stages,choose-strategies | filecheck %s

// A gather reads the panels that a product packed, even through a transpose.
// CHECK-LABEL: inputs = ["tied"]
// CHECK: %[[W:\w+]] = te.constant {{.*}} as #te.layout<[d1 by
// CHECK-NOT: te.constant
// CHECK: te.load %[[W]]
// CHECK-NOT: te.constant
// CHECK: te.load %[[W]]
func.func @main(%tied: tensor<2xi64>) -> tensor<2x8xf32> {
  %w = graph.constant [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0] : tensor<2x8xf32>
  %t = graph.transpose(%w) {axes = [1, 0]} : tensor<8x2xf32>
  %x = graph.gather(%t, %tied) : tensor<2x2xf32>
  %y = graph.matmul(%x, %w) : tensor<2x8xf32>
  func.return %y : tensor<2x8xf32>
}

// -----

// Another sum keeps the layout that suits it.
// CHECK-LABEL: inputs = ["summed", "x"]
// CHECK-COUNT-2: te.constant
func.func @main(%summed: tensor<64x64xf32>, %x: tensor<2x64xf32>) -> (tensor<2x64xf32>, tensor<64x64xf32>) {
  %w = graph.constant [0.5] : tensor<64x64xf32>
  %y = graph.matmul(%x, %w) : tensor<2x64xf32>
  %z = graph.dense(%summed, %w) : tensor<64x64xf32>
  func.return %y, %z : tensor<2x64xf32>, tensor<64x64xf32>
}
