// RUN: stepwell-opt %s -p affine-to-llvm | stepwell-opt | FileCheck %s

builtin.module attributes {stepwell.target = "x86-64-v3"} {
  // Neighbouring accesses share one address, and assume only an element's alignment.
  func.func @relu(%x: memref<64xf32>, %y: memref<64xf32>, %begin: index, %end: index) {
    %zero = scalar.constant 0.0 : vector<8xf32>
    %one = scalar.constant 1 : index
    scf.for %i = %begin to %end step %one {
      %a = affine.vector_load %x[%i * 16] : memref<64xf32>, vector<8xf32>
      %b = affine.vector_load %x[%i * 16 + 8] : memref<64xf32>, vector<8xf32>
      %c = scalar.fma %a, %b, %a : vector<8xf32>
      %d = scalar.max %c, %zero : vector<8xf32>
      affine.vector_store %d, %y[%i * 16] : memref<64xf32>, vector<8xf32>
    }
    func.return
  }
  // CHECK-LABEL: llvm.func internal @relu
  // CHECK-SAME:  !llvm.ptr {llvm.noalias}
  // CHECK:       %[[ZERO:.*]] = "llvmx.constant"() <{numbers = #scalar.numbers<[0.0]>}> : () -> vector<8xf32>
  // CHECK:       llvm.cond_br
  // CHECK:       %[[INDEX:.*]] = llvm.mul
  // CHECK-NEXT:  %[[BASE:.*]] = llvm.getelementptr %{{.*}}[%[[INDEX]]]
  // CHECK-NEXT:  llvm.load %[[BASE]] {alignment = 4 : i64}
  // CHECK-NEXT:  llvm.getelementptr %[[BASE]][8]
  // CHECK:       %[[SUM:.*]] = llvm.call_intrinsic "llvm.fma.v8f32"
  // CHECK-NEXT:  %[[BELOW:.*]] = "llvmx.fcmp"(%[[ZERO]], %[[SUM]]) <{predicate = "ogt"}>
  // CHECK-NEXT:  "llvmx.select"(%[[BELOW]], %[[ZERO]], %[[SUM]])
  // CHECK-NEXT:  llvm.getelementptr %{{.*}}[%[[INDEX]]]
  // CHECK-NEXT:  llvm.store

  // The sign moves from the type to the instruction. A constant divisor needs no guard.
  func.func @checked(%x: memref<1xui8>, %begin: index, %end: index) {
    %limit = scalar.constant 200 : ui8
    %a = affine.load %x[0] : memref<1xui8>
    %fits = scalar.lt %a, %limit : i1
    plan.check %fits
    %b = scalar.div %a, %limit : ui8
    affine.store %b, %x[0] : memref<1xui8>
    func.return
  }
  // CHECK-LABEL: llvm.func internal @checked
  // CHECK:       llvm.mlir.constant(-56 : i8)
  // CHECK:       llvm.icmp "ult"
  // CHECK:       llvm.cond_br
  // CHECK:       llvm.return
  // CHECK-NOT:   llvmx.select
  // CHECK:       llvm.udiv
  // CHECK-NOT:   scalar.

  func.func @seldom(%x: memref<1xi1>, %begin: index, %end: index) {
    %flag = affine.load %x[0] : memref<1xi1>
    scf.if %flag {
      affine.store %flag, %x[0] : memref<1xi1>
    } {plan.rare}
    func.return
  }
  // CHECK-LABEL: llvm.func internal @seldom
  // CHECK:       llvm.cond_br {{.*}} {branch_weights = array<i32: 1, 1073741824>}
}
