// RUN: stepwell-opt %s --split-input-file --verify-diagnostics --target rasp5 | filecheck %s
// RUN: stepwell-opt --split-input-file --parsing-diagnostics < %s | filecheck %s --check-prefix STDIN
// RUN: not stepwell-opt %s --split-input-file 2>&1 | filecheck %s --check-prefix FAILS

// CHECK: stepwell.target = "rasp5"
// CHECK: graph.relu
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = graph.relu(%x) : tensor<3xf32>
  func.return %y : tensor<3xf32>
}

// -----

// CHECK: relu has no attribute 'axis'
// STDIN: stdin:18:
// FAILS: stepwell-opt: {{.*}}opt.mlir:18:{{.*}} relu has no attribute 'axis'
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = graph.relu(%x) {axis = 1} : tensor<3xf32>
  func.return %y : tensor<3xf32>
}
