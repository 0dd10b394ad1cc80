// RUN: stepwell-opt %s --split-input-file --verify-diagnostics --target x86-64-v3 -p graph-to-te | filecheck %s

// CHECK: func.func @main(%[[X:.*]]: tensor<1x2x8xf32>) -> tensor<1x4x4xf32> attributes {inputs = ["x"], outputs = ["y"]}
// CHECK-NEXT: %[[W:.*]] = te.constant
// CHECK-NEXT: %[[CONV:.*]] = te.compute "conv" (%{{\w+}} < 1, %[[K:\w+]] < 4, %[[P:\w+]] < 4) -> tensor<1x4x4xf32> from ["layer"]
// CHECK: te.reduce (%[[C:\w+]] < 2, %[[R:\w+]] < 3)
// CHECK-NEXT: te.load %[[X]][0, %[[C]], %[[P]] * 2 + %[[R]] - 1] else 0.0
// CHECK-NEXT: te.load %[[W]][%[[K]], %[[C]], %[[R]]]
// CHECK-NEXT: scalar.mul
// CHECK-NEXT: scalar.add
// CHECK: te.compute "relu"
// CHECK: te.load %[[CONV]]
// CHECK: scalar.max
// CHECK-NOT: graph.
// CHECK: func.return
func.func @main(%x: tensor<1x2x8xf32>) -> tensor<1x4x4xf32> {
  %w = graph.constant [0.5] : tensor<4x2x3xf32>
  %c = graph.conv(%x, %w) {strides = [2], pads = [1, 1]} : tensor<1x4x4xf32> from "layer"
  %y = graph.relu(%c) : tensor<1x4x4xf32>
  func.return %y : tensor<1x4x4xf32>
}

// -----

// An op may be several stages.
// CHECK: te.compute "softmax{{.*}}" {{.*}} from ["scores"]
// CHECK: scalar.max
// CHECK: te.compute "softmax{{.*}}" {{.*}} from ["scores"]
// CHECK: scalar.exp
func.func @main(%x: tensor<2x5xf32>) -> tensor<2x5xf32> {
  %y = graph.softmax(%x) : tensor<2x5xf32> from "scores"
  func.return %y : tensor<2x5xf32>
}

// -----

// An index that comes from data is checked.
// CHECK: te.compute "gather"
// CHECK: te.index %{{.*}} < 10 checked
func.func @main(%x: tensor<10xf32>, %where: tensor<3xi32>) -> tensor<3xf32> {
  %y = graph.gather(%x, %where) : tensor<3xf32>
  func.return %y : tensor<3xf32>
}

// -----

// CHECK: scalar.constant is left: no pattern of this conversion lowers it
func.func @main() {
  %one = scalar.constant 1.0 : f32
  func.return
}
