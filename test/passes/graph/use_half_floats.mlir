// RUN: stepwell-opt %s --target neoverse-v1 -p use-half-floats | filecheck %s
// RUN: stepwell-opt %s --target rasp5 -p 'use-half-floats{precision="float16"}' | filecheck %s --check-prefix=HALF
// RUN: stepwell-opt %s --target rasp5 -p use-half-floats | filecheck %s --check-prefix=NONE

// CHECK: %[[BITS:.*]] = graph.to_bfloat16(%x)
// CHECK: graph.half_dense(%[[BITS]],
// A layer of few outputs is left.
// CHECK: graph.dense(%x,

// HALF: graph.max
// HALF: graph.cast({{.*}}) {dtype = "float16"}
// HALF: %[[SUMS:.*]] = graph.half_dense
// HALF: graph.multiply(%[[SUMS]],

// NONE-NOT: graph.half_dense
builtin.module attributes {stepwell.precision = "bfloat16"} {
  func.func @main(%x: tensor<4x64xf32>) -> (tensor<4x48xf32>, tensor<4x8xf32>) {
    %w = graph.constant [0.3] : tensor<48x64xf32>
    %a = graph.dense(%x, %w) : tensor<4x48xf32>
    %v = graph.constant [0.5] : tensor<8x64xf32>
    %b = graph.dense(%x, %v) : tensor<4x8xf32>
    func.return %a, %b : tensor<4x48xf32>, tensor<4x8xf32>
  }
}
