// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p graph-to-te,fuse-stages | filecheck %s

// A view goes into its reader, and elementwise ops onto the sum before them.
// CHECK-LABEL: inputs = ["viewed", "w", "bias"]
// CHECK-NEXT: te.compute "dense" (%[[I:\w+]] < 4, %[[J:\w+]] < 16) {{.*}} from ["transpose", "dense", "add", "relu"]
// CHECK: te.reduce (%[[K:\w+]] < 8)
// CHECK-NEXT: te.load %{{\w+}}[%[[K]], %[[I]]]
// CHECK: scalar.max
// CHECK-NOT: te.compute
// CHECK: func.return
func.func @main(%viewed: tensor<8x4xf32>, %w: tensor<16x8xf32>, %bias: tensor<16xf32>) -> tensor<4x16xf32> {
  %t = graph.transpose(%viewed) {axes = [1, 0]} : tensor<4x8xf32>
  %d = graph.dense(%t, %w) : tensor<4x16xf32>
  %b = graph.add(%d, %bias) : tensor<4x16xf32>
  %y = graph.relu(%b) : tensor<4x16xf32>
  func.return %y : tensor<4x16xf32>
}

// -----

// The sum reads each element 16 times, so `exp` stays outside it.
// CHECK-LABEL: inputs = ["reread", "w"]
// CHECK-NEXT: te.compute "exp"
// CHECK: te.compute "dense"
// CHECK-NOT: scalar.exp
// CHECK: func.return
func.func @main(%reread: tensor<4x8xf32>, %w: tensor<16x8xf32>) -> tensor<4x16xf32> {
  %e = graph.exp(%reread) : tensor<4x8xf32>
  %y = graph.dense(%e, %w) : tensor<4x16xf32>
  func.return %y : tensor<4x16xf32>
}

// -----

// This one reads each just once.
// CHECK-LABEL: inputs = ["once"]
// CHECK-NEXT: te.compute "sum"
// CHECK: te.reduce
// CHECK: scalar.exp
func.func @main(%once: tensor<4x8xf32>) -> tensor<4xf32> {
  %e = graph.exp(%once) : tensor<4x8xf32>
  %y = graph.sum(%e) {axes = [1]} : tensor<4xf32>
  func.return %y : tensor<4xf32>
}

// -----

// An output must be stored.
// CHECK-LABEL: inputs = ["shared"]
// CHECK-NEXT: te.compute "exp"
// CHECK: te.compute "relu"
// CHECK-NOT: scalar.exp
// CHECK: func.return
func.func @main(%shared: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %e = graph.exp(%shared) : tensor<8xf32>
  %y = graph.relu(%e) : tensor<8xf32>
  func.return %e, %y : tensor<8xf32>, tensor<8xf32>
}

// -----

// A tensor of one value is never stored, however many stages read it.
// CHECK-LABEL: inputs = ["beside_zeros"]
// CHECK-NOT: te.compute "broadcast_to"
// CHECK: func.return
func.func @main(%beside_zeros: tensor<4x8xf32>) -> (tensor<4x8xf32>, tensor<4x8xf32>) {
  %zero = graph.constant [0.0] : tensor<f32>
  %zeros = graph.broadcast_to(%zero) {shape = [4, 8]} : tensor<4x8xf32>
  %a = graph.add(%beside_zeros, %zeros) : tensor<4x8xf32>
  %b = graph.maximum(%beside_zeros, %zeros) : tensor<4x8xf32>
  func.return %a, %b : tensor<4x8xf32>, tensor<4x8xf32>
}

// -----

// Padding stays outside the operand that a contraction streams.
// CHECK-LABEL: inputs = ["rows", "padded"]
// CHECK-NEXT: te.compute "pad"
// CHECK: te.compute "matmul"
func.func @main(%rows: tensor<16x8xf32>, %padded: tensor<4x32xf32>) -> tensor<16x32xf32> {
  %p = graph.pad(%padded) {pads = [2, 0, 2, 0]} : tensor<8x32xf32>
  %y = graph.matmul(%rows, %p) : tensor<16x32xf32>
  func.return %y : tensor<16x32xf32>
}

// -----

// A constant is widened where it is read, however often. An input is widened once.
// CHECK-LABEL: inputs = ["narrow"]
// CHECK: te.compute "from_bfloat16"
// CHECK: te.compute "dense"
// CHECK: te.reduce
// CHECK-COUNT-1: scalar.shl
// CHECK-NOT: scalar.shl
// CHECK: func.return
func.func @main(%narrow: tensor<4x8xui16>) -> tensor<4x16xf32> {
  %bits = graph.constant [16256] : tensor<16x8xui16>
  %x = graph.from_bfloat16(%narrow) : tensor<4x8xf32>
  %w = graph.from_bfloat16(%bits) : tensor<16x8xf32>
  %y = graph.dense(%x, %w) : tensor<4x16xf32>
  func.return %y : tensor<4x16xf32>
}
