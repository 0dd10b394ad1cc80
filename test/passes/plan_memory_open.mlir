// RUN: stepwell-opt %s --target x86-64-v3 -p plan-memory | stepwell-opt | filecheck %s

// Offsets are those at the typical sizes, where %a is the larger, and %c fits in its place.
// CHECK: %a = plan.arena at 0 {extents = [#graph.extent<{n * 10}>]} : memref<?xf32>
// CHECK: %b = plan.arena at 640 : memref<100xf32>
// CHECK: %c = plan.arena at 0 {extents = [#graph.extent<{n}>]} : memref<?xf32>
// CHECK: %s = plan.sizes [{n}, {n + 1}]
builtin.module attributes {stepwell.sizes = #graph.sizes<[{n} is axis 0 of input 0 typically 16], []>} {
  func.func @main() {
    %x = plan.input "x" {extents = [#graph.extent<{n}>]} : memref<?xf32>
    %a = plan.arena {extents = [#graph.extent<{n * 10}>]} : memref<?xf32>
    %b = plan.arena : memref<100xf32>
    %c = plan.arena {extents = [#graph.extent<{n}>]} : memref<?xf32>
    %s = plan.sizes [{n}, {n + 1}]
    plan.launch @both(%a, %b, %s) {tasks = 1 : i64, sources = [], strategy = "", macs = 0 : i64}
    plan.launch @both(%c, %b, %s) {tasks = 1 : i64, sources = [], strategy = "", macs = 0 : i64}
    func.return
  }
  func.func private @both(memref<?xf32>, memref<100xf32>, memref<2xindex>, index, index)
}
