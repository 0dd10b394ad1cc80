// RUN: stepwell-opt %s -p 'affine-to-llvm,plan-to-llvm{prefix=net}' | stepwell-opt | FileCheck %s
// RUN: not stepwell-opt %s -p plan-to-llvm 2>&1 | FileCheck %s --check-prefix=EARLY

// EARLY: plan-to-llvm takes the llvm stage, but the module is at the affine stage

builtin.module attributes {stepwell.target = "rasp4b"} {
  func.func @main() {
    %y = plan.output "y" : memref<2xf32>
    %v = plan.constant [1.0, 2.0] : tensor<2xf32>
    %w = plan.constant [-0.0, -inf] : tensor<2xf32>
    %t = plan.arena at 64 : memref<2xf32>
    plan.launch @copy(%w, %t) {tasks = 2, sources = ["first"], strategy = "", macs = 0}
    plan.launch @copy(%t, %y) {tasks = 1, sources = ["second"], strategy = "", macs = 0, faults = ["index"]}
    func.return
  }
  func.func @copy(%x: memref<2xf32>, %y: memref<2xf32>, %begin: index, %end: index) {
    %a = affine.load %x[%begin] : memref<2xf32>
    affine.store %a, %y[%begin] : memref<2xf32>
    func.return
  }
}

// CHECK-NOT:  plan.
// CHECK:      llvm.func internal @copy.task(%{{.*}}: !llvm.ptr, %{{.*}}: i32, %{{.*}}: i32) -> i32
// CHECK:      "llvmx.weights"() <{sym_name = "stepwell.weights"
// CHECK-SAME: [-0.0, -inf]
// CHECK:      "llvmx.table"() <{sym_name = "stepwell.program", words = [2 : i64, 128 : i64, 0 : i64, @stepwell.weights,
// CHECK-SAME: @copy.task, 2 : i64, 2 : i64, 34 : i64, 2 : i64, 16 : i64,
// CHECK-SAME: @copy.task, 1 : i64, 2 : i64, 38 : i64, 1 : i64, 16 : i64,
// CHECK-SAME: 2 : i64, 64 : i64, 3 : i64, 64 : i64, 3 : i64, 64 : i64, 1 : i64, 0 : i64,
// CHECK-SAME: 8 : i64, 1 : i64, 46 : i64, 0 : i64, 2 : i64,
// Each step is a launch, with the position of its record and its status.
// CHECK-SAME: 12 : i64, 20 : i64, 47 : i64, 47 : i64, 3 : i64, 12 : i64, 27 : i64, 47 : i64, 47 : i64, 4 : i64]
// CHECK:      llvm.load %{{.*}} atomic acquire
// CHECK:      llvmx.cmpxchg
// CHECK:      llvmx.store_release
// CHECK:      @getauxval
// CHECK:      llvm.func @net_workspace_size
// CHECK:      llvm.func @net_run
// CHECK:      llvm.func @net_call
// CHECK:      llvm.func @net_release
// CHECK:      second: an index is out of range
// CHECK:      llvm.func @net_error
// CHECK:      llvm.func @net_manifest
