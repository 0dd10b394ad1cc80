// RUN: stepwell-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: the offset must be a multiple of 64, from 0 up
func.func @main() {
  %t = plan.arena at 8 : memref<4xf32>
  func.return
}

// -----

// CHECK: the offset must be a multiple of 64, from 0 up
func.func @main() {
  %t = plan.scratch at -64 : memref<4xf32>
  func.return
}

// -----

// CHECK: a launch needs at least one task
func.func @main() {
  plan.launch @kernel() {tasks = 0 : i64, sources = [], strategy = "", macs = 0 : i64}
  func.return
}

// -----

// CHECK: attribute 'sources' expected
func.func @main() {
  plan.launch @kernel()
  func.return
}

// -----

// CHECK: should be of base attribute memref
func.func @main() {
  %x = plan.input "x" : tensor<4xf32>
  func.return
}

// -----

// CHECK: an index must follow each buffer
func.func @kernel(%buffer: memref<4xf32>) {
  plan.extern "f" in ""(%buffer)
  func.return
}

// -----

// CHECK: a number must be one of int32
func.func @kernel(%flag: i1) {
  plan.extern "f" in ""(%flag)
  func.return
}
