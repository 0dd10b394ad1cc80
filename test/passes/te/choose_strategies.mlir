// RUN: stepwell-opt %s --target x86-64-v3 -p graph-to-te,choose-strategies | filecheck %s --check-prefixes CHECK,X86
// RUN: stepwell-opt %s --target rasp5 -p graph-to-te,choose-strategies | filecheck %s --check-prefixes CHECK,ARM

// Constant weights are packed into panels, and the sum runs over a tile of accumulators.
// CHECK: te.constant {{.*}} as #te.layout<[d1 by {{[0-9]+}},
// CHECK-NEXT: te.compute "dense"
// X86-NEXT: schedule <"contraction {{[0-9]+x[0-9]+}}" [{{.*}}d2{{.*}}, unroll d0, {{.*}}vector d1]
// ARM-NEXT: schedule <"fmla_by_lane {{.*}} d2 by 4, tensorize d2, unroll d0, {{.*}}vector d1]{{.*}} using "fmla_by_lane">

// CHECK: te.compute "relu"
// CHECK-NEXT: schedule <"vector" [{{.*}}vector {{(d0 \* )?}}d1]>

// Weights that are an input are packed by a stage.
// CHECK: te.compute "pack panels" {{.*}} #te.layout<[d1 by {{[0-9]+}},
// CHECK-NEXT: schedule
// CHECK: te.compute "dense"
// CHECK-NEXT: schedule
func.func @main(%x: tensor<48x32xf32>, %v: tensor<64x64xf32>) -> tensor<48x64xf32> {
  %w = graph.constant [0.5] : tensor<64x32xf32>
  %a = graph.dense(%x, %w) : tensor<48x64xf32>
  %b = graph.relu(%a) : tensor<48x64xf32>
  %y = graph.dense(%b, %v) : tensor<48x64xf32>
  func.return %y : tensor<48x64xf32>
}
