// RUN: stepwell-opt %s --split-input-file --verify-diagnostics -p fuse-stages | filecheck %s

// CHECK: runs from 1 to 4. Keep it in range
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xf32> {
    %v = te.load %x[%i + 1]
    te.yield %v
  }
  func.return
}

// -----

// CHECK: a scan may load only earlier positions of its own results
func.func @main(%x: tensor<4xf32>) {
  %y = te.scan "s" (%i < 4) -> tensor<4xf32> along 0 (%own) {
    %v = te.load %own[%i]
    te.yield %v
  }
  func.return
}

// -----

// CHECK: the scan's axis is out of range
func.func @main(%x: tensor<4xf32>) {
  %y = te.scan "s" (%i < 4) -> tensor<4xf32> along 1 (%own) {
    %v = te.load %x[%i]
    te.yield %v
  }
  func.return
}

// -----

// CHECK: runs from 0 to 6. Keep it in range
func.func @main(%x: tensor<4xf32>) {
  %y = te.scatter "s" (%i < 4) -> tensor<4xf32> set into %x {
    %v = te.load %x[%i]
    %at = te.value [%i * 2] : index
    te.yield %v, %at
  }
  func.return
}

// -----

// CHECK: scalar.pack cannot stand in the body of a te stage
func.func @main(%x: tensor<4xf32>) {
  %y = te.compute "s" (%i < 4) -> tensor<4xf32> {
    %v = te.load %x[%i]
    %wide = scalar.pack %v : vector<4xf32>
    te.yield %v
  }
  func.return
}

// -----

// CHECK: fuse-stages takes the te stage, but the module is at the graph stage. Lower it first.
func.func @main(%x: tensor<4xf32>) {
  %y = graph.relu(%x) : tensor<4xf32>
  func.return
}
