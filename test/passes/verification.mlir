// RUN: stepwell-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: verification.mlir:5: graph.relu: the result must be tensor<4xf32>
func.func @main(%x: tensor<4xf32>) -> tensor<3xf32> {
  %y = graph.relu(%x) : tensor<3xf32>
  func.return %y : tensor<3xf32>
}

// -----

// CHECK: verification.mlir:13: te.compute: index 0 of a float32 3 tensor, i, runs from 0 to 3
func.func @main(%x: tensor<3xf32>) -> tensor<4xf32> {
  %y = te.compute "copy" (%i < 4) -> tensor<4xf32> {
    %v = te.load %x[%i]
    te.yield %v
  }
  func.return %y : tensor<4xf32>
}

// -----

// CHECK: te.compute: the schedule [d7] of copy: the stage has only 1 axes
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = te.compute "copy" (%i < 4) -> tensor<4xf32> schedule <"" [d7]> {
    %v = te.load %x[%i]
    te.yield %v
  }
  func.return %y : tensor<4xf32>
}

// -----

// CHECK: te.store: the part must lie within the whole
func.func @kernel(%x: tensor<4xf32>, %y: tensor<6xf32>) {
  te.store %x, %y at [3]
  func.return
}

// -----

// CHECK: plan.launch: there is no kernel @kernel that takes 1 buffers
func.func private @kernel(memref<4xf32>, memref<4xf32>, index, index)
func.func @main() {
  %x = plan.input "x" : memref<4xf32>
  plan.launch @kernel(%x) {tasks = 1, sources = [], strategy = "", macs = 0}
  func.return
}

// -----

// CHECK: plan.launch: @kernel takes a memref<8xf32>, and is given a memref<4xf32>
func.func private @kernel(memref<8xf32>, index, index)
func.func @main() {
  %x = plan.input "x" : memref<4xf32>
  plan.launch @kernel(%x) {tasks = 1, sources = [], strategy = "", macs = 0}
  func.return
}

// -----

// CHECK: func.return: it uses a value that is not defined yet
func.func @main() -> f32 {
  "func.return"(%later) : (f32) -> ()
^next:
  %later = scalar.constant 1.0 : f32
  func.return %later : f32
}
