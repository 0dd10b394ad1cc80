// RUN: not stepwell-opt %s -p loop-to-affine 2>&1 | filecheck %s --check-prefix EARLY
// RUN: not stepwell-opt %s -p graph-to-te,simplify 2>&1 | filecheck %s --check-prefix LATE
// RUN: stepwell-opt %s -t rasp5 | filecheck %s

// EARLY: loop-to-affine takes the loop stage, but the module is at the graph stage. Lower it first.
// LATE: simplify takes the graph stage, but the module is at the te stage. Run the pass earlier.
// CHECK: stepwell.target = "rasp5"
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = graph.relu(%x) : tensor<3xf32>
  func.return %y : tensor<3xf32>
}
