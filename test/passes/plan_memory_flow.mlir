// RUN: stepwell-opt %s -p plan-memory | FileCheck %s

func.func private @kernel(memref<?xf32>, index, index)

func.func @main() {
  // Each trip reads %before, so %inside cannot take its place. %after can.
  // CHECK:      %before = plan.arena at 0
  // CHECK-NEXT: %inside = plan.arena at 64
  // CHECK-NEXT: %after = plan.arena at 0
  %before = plan.arena : memref<16xf32>
  %inside = plan.arena : memref<16xf32>
  %after = plan.arena : memref<16xf32>
  // Those that the data sizes share slots in the same way.
  // CHECK-NEXT: %rows = plan.arena {{.*}} slot = 1
  // CHECK-NEXT: %row = plan.arena {{.*}} slot = 0
  // CHECK-NEXT: %later = plan.arena {{.*}} slot = 0
  %rows = plan.arena {extents = [#graph.extent<{?0}>]} : memref<?xf32>
  %row = plan.arena {extents = [#graph.extent<{?0}>]} : memref<?xf32>
  %later = plan.arena {extents = [#graph.extent<{?0}>]} : memref<?xf32>
  plan.copy %before to %before {source = "", bytes = #builtin.int<0>, offset = #builtin.int<0>} : memref<16xf32>, memref<16xf32>
  plan.label "top" {source = ""}
  plan.copy %before to %row {source = "", bytes = #builtin.int<4>, offset = #builtin.int<0>} : memref<16xf32>, memref<?xf32>
  plan.copy %inside to %rows {source = "", bytes = #builtin.int<4>, offset = #builtin.int<0>} : memref<16xf32>, memref<?xf32>
  plan.jump "top" {source = "", condition = #graph.extent<{?0}>}
  plan.copy %rows to %after {source = "", bytes = #builtin.int<4>, offset = #builtin.int<0>} : memref<?xf32>, memref<16xf32>
  plan.launch @kernel(%later) {tasks = 1, sources = [], strategy = "", macs = 0}
  func.return
}
