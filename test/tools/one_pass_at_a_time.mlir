// Each step reads only what the one before it printed.
// RUN: stepwell-opt %s --target x86-64-v3 -p simplify \
// RUN:   | stepwell-opt -p fold-constants | stepwell-opt -p fold-batch-norm \
// RUN:   | stepwell-opt -p graph-to-te | stepwell-opt -p fuse-stages \
// RUN:   | stepwell-opt -p choose-layouts | stepwell-opt -p place-halos \
// RUN:   | stepwell-opt -p choose-strategies | stepwell-opt -p fuse-rows \
// RUN:   | stepwell-opt -p te-to-loop | stepwell-opt -p plan-memory \
// RUN:   | stepwell-opt -p loop-to-affine | stepwell-opt -p affine-to-llvm \
// RUN:   | stepwell-opt -p plan-to-llvm | filecheck %s

// CHECK-NOT: {{ (graph|te|loop|scalar|affine|scf|plan|func)\.}}
// CHECK: llvm.func {{.*}}@kernel_conv
// CHECK: llvm.fma
// CHECK-NOT: {{ (graph|te|loop|scalar|affine|scf|plan|func)\.}}
// CHECK: llvm.func {{.*}}@model_run
// CHECK-NOT: {{ (graph|te|loop|scalar|affine|scf|plan|func)\.}}
func.func @main(%x: tensor<1x1x4xf32>) -> tensor<1x8x4xf32> attributes {inputs = ["entrée"], outputs = ["名"]} {
  %w = graph.constant [0.5] : tensor<8x1x3xf32>
  %s = graph.constant [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0] : tensor<8xf32>
  %c = graph.conv(%x, %w) {pads = [1, 1]} : tensor<1x8x4xf32> from "étage"
  %n = graph.batch_norm(%c, %s, %s, %s, %s) : tensor<1x8x4xf32>
  %y = graph.relu(%n) : tensor<1x8x4xf32>
  func.return %y : tensor<1x8x4xf32>
}
