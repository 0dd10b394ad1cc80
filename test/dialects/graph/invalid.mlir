// RUN: stepwell-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: the result must be tensor<2x3xf32>
func.func @main(%x: tensor<2x3xf32>) {
  %y = graph.relu(%x) : tensor<3x2xf32>
  func.return
}

// -----

// CHECK: must say what each `?` stands for
func.func @main(%x: tensor<?xf32>) {
  %y = graph.relu(%x) : tensor<?xf32>
  func.return
}

// -----

// CHECK: relu has no attribute 'axis'
func.func @main(%x: tensor<2x3xf32>) {
  %y = graph.relu(%x) {axis = 1} : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: reshape needs the attribute 'shape'
func.func @main(%x: tensor<2x3xf32>) {
  %y = graph.reshape(%x) : tensor<6xf32>
  func.return
}

// -----

// CHECK: dense({{.*}}missing 1 required positional argument
func.func @main(%x: tensor<2x3xf32>) {
  %y = graph.dense(%x) : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: the input has 3 features, but the weight expects 5
func.func @main(%x: tensor<2x3xf32>, %w: tensor<4x5xf32>) {
  %y = graph.dense(%x, %w) : tensor<2x4xf32>
  func.return
}

// -----

// CHECK: expects 2. Was groups=2 meant?
func.func @main(%x: tensor<1x4x8xf32>, %w: tensor<6x2x3xf32>) {
  %y = graph.conv(%x, %w) : tensor<1x6x6xf32>
  func.return
}

// -----

// CHECK: bf16 is not an element type
func.func @main(%x: tensor<2xbf16>) {
  %y = graph.relu(%x) : tensor<2xbf16>
  func.return
}

// -----

// CHECK: a constant needs a static shape
func.func @main() {
  %c = graph.constant [1.0] : tensor<?xf32>
  func.return
}

// -----

// CHECK: tensor<3xf32> holds 3 values, but 2 are given
func.func @main() {
  %c = graph.constant [1.0, 2.0] : tensor<3xf32>
  func.return
}

// -----

// CHECK: 300 is not a value of type int8
func.func @main() {
  %c = graph.constant [300] : tensor<1xi8>
  func.return
}

// -----

// CHECK: f32 has no shape
func.func @main() {
  %c = graph.constant [1.0] : f32
  func.return
}

// -----

// CHECK: has format 99
builtin.module attributes {stepwell.format = 99 : i64} {}
