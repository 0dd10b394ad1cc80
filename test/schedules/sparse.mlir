// RUN: stepwell-opt %s --target x86-64-v3 -p graph-to-te,fuse-stages,choose-layouts,place-halos,choose-strategies | filecheck %s

// The input is packed into panels, with no halo before that, and the ReLU joins the sum.
// CHECK-NOT: halo
// CHECK: "pack panels"
// CHECK: "sparse 1x{{.*}} fixed>
// CHECK-NOT: te.compute
func.func @main(%x: tensor<1x2x14x14xf32>) -> tensor<1x3x14x14xf32> {
  %data = graph.constant [1.0, 2.0, 3.0] : tensor<3xf32>
  %indices = graph.constant [0, 17, 4] : tensor<3xi32>
  %indptr = graph.constant [0, 2, 2, 3] : tensor<4xi32>
  %0 = graph.sparse_conv2d(%x, %data, %indices, %indptr) {kernel = [3, 3], pads = [1, 1, 1, 1]} : tensor<1x3x14x14xf32>
  %y = graph.relu(%0) : tensor<1x3x14x14xf32>
  func.return %y : tensor<1x3x14x14xf32>
}
