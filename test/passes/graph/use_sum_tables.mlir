// RUN: stepwell-opt %s --target x86-64-v3 -p use-sum-tables | filecheck %s
// RUN: stepwell-opt %s --target rasp5 -p use-sum-tables | filecheck %s --check-prefix=DOT

// DOT-NOT: sum_tables

// Two layers share their tables. One of few units is left.
// CHECK: %[[TABLES:.*]], %{{.*}} = graph.sum_tables
// CHECK-NOT: graph.sum_tables
// CHECK: graph.table_dense(%[[TABLES]],
// CHECK-NOT: graph.sum_tables
// CHECK: graph.table_dense(%[[TABLES]],
// CHECK: graph.rounded_dense
func.func @main(%x: tensor<1x32xf32>) -> (tensor<1x256xf32>, tensor<1x256xf32>, tensor<1x8xf32>) {
  %codes, %steps, %offsets = graph.round_blocks(%x) {bits = 2, block = 32} : tensor<1x1x4x8xi8>, tensor<1x1xf32>, tensor<1x1xf32>
  %u = graph.constant [27] : tensor<256x1x8xui8>
  %v = graph.constant [200] : tensor<256x1x8xui8>
  %s = graph.constant [0.5] : tensor<256x1xf32>
  %a = graph.rounded_dense(%codes, %steps, %offsets, %u, %s) : tensor<1x256xf32>
  %b = graph.rounded_dense(%codes, %steps, %offsets, %v, %s) : tensor<1x256xf32>
  %w = graph.constant [27] : tensor<8x1x8xui8>
  %t = graph.constant [0.5] : tensor<8x1xf32>
  %c = graph.rounded_dense(%codes, %steps, %offsets, %w, %t) : tensor<1x8xf32>
  func.return %a, %b, %c : tensor<1x256xf32>, tensor<1x256xf32>, tensor<1x8xf32>
}
