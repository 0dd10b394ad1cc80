// RUN: stepwell-opt %s --target x86-64-v3 -p plan-memory | filecheck %s
// RUN: stepwell-opt %s --target cortex-m4 -p plan-memory | filecheck %s --check-prefix ONE

// %a is dead when %c is written, so they share. %b lives beside both, past the larger.
// Scratch lasts for one launch, in a space of its own.
// CHECK: %a = plan.arena at 0 :
// CHECK: %b = plan.arena at 448 :
// CHECK: %c = plan.arena at 0 :
// CHECK: %s = plan.scratch at 0 :
// CHECK: %t = plan.scratch at 128 :
// CHECK: %u = plan.scratch at 0 :

// With one thread, scratch lies in the arena's gaps.
// ONE: %s = plan.arena at 448 :
// ONE: %u = plan.arena at 256 :
func.func @main() {
  %a = plan.arena : memref<100xf32>
  %b = plan.arena : memref<10xf32>
  %c = plan.arena : memref<50xf32>
  %s = plan.scratch : memref<100xi8>
  %t = plan.scratch : memref<10xi8>
  %u = plan.scratch : memref<10xi8>
  plan.launch @first(%a, %s, %t) {tasks = 1 : i64, sources = [], strategy = "", macs = 0 : i64}
  plan.launch @second(%a, %b) {tasks = 1 : i64, sources = [], strategy = "", macs = 0 : i64}
  plan.launch @third(%b, %c, %u) {tasks = 1 : i64, sources = [], strategy = "", macs = 0 : i64}
  func.return
}
func.func private @first(memref<100xf32>, memref<100xi8>, memref<10xi8>, index, index)
func.func private @second(memref<100xf32>, memref<10xf32>, index, index)
func.func private @third(memref<10xf32>, memref<50xf32>, memref<10xi8>, index, index)
