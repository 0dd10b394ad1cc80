// RUN: stepwell-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | FileCheck %s

func.func @main(%n: tensor<2xi64>) {
  // CHECK: graph.measure: it takes one int64 tensor, with an element for each symbol
  graph.measure(%n) [{?0}]
  func.return
}

// -----

func.func @main(%n: tensor<i64>) {
  // CHECK: it can write only symbols such as {?0}, not {batch}
  graph.measure(%n) [{batch}]
  func.return
}

// -----

func.func @main(%n: tensor<i64>) {
  // CHECK: stepwell.sizes must list each symbol from data
  graph.measure(%n) [{?0}]
  func.return
}

// -----

func.func @main(%n: tensor<i64>) {
  // CHECK: graph.arange: it uses ?0, which is not written yet
  %y = graph.arange() {count = {?0}} : tensor<?xi64, #graph.shape<[{?0}]>>
  graph.measure(%n) [{?0}]
  func.return
}

// -----

func.func @main(%n: tensor<i64>) {
  graph.measure(%n) [{?0}]
  // CHECK: graph.measure: another op writes one of its symbols too
  graph.measure(%n) [{?0}]
  func.return
}

// -----

func.func @main(%x: tensor<2xf32>, %z: tensor<3xf32>) {
  // CHECK: graph.if: what a region yields must be tensor<2xf32>
  %y = graph.if(%x, %z) [] : tensor<2xf32> {
  ^bb0(%a: tensor<2xf32>, %b: tensor<3xf32>):
    graph.yield %a
  } {
  ^bb0(%c: tensor<2xf32>, %d: tensor<3xf32>):
    graph.yield %d
  }
  func.return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  %y = graph.loop(%x) [{?0}] trips 2 carrying 1 : tensor<2xf32> {
  ^bb0(%a: tensor<2xf32>):
    // CHECK: graph.yield: it uses a value that is not defined yet
    graph.yield %x
  }
  func.return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // CHECK: graph.loop: a tensor<2xf32> cannot be appended to a tensor<2x2xf32>
  %y = graph.loop(%x) [{?0}] trips 2 : tensor<2x2xf32> {
  ^bb0(%a: tensor<2xf32>):
    graph.yield %a
  }
  func.return
}
