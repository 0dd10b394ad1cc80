// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p fold-constants | filecheck %s

// CHECK-LABEL: @chain
// CHECK-NEXT: %[[C:.*]] = graph.constant [1.0, 0.0, 9.0] : tensor<3xf32>
// CHECK-NEXT: graph.add(%x, %[[C]])
func.func @chain(%x: tensor<3xf32>) -> tensor<3xf32> {
  %c = graph.constant [1.0, -2.0, 3.0] : tensor<3xf32>
  %r = graph.relu(%c) : tensor<3xf32>
  %s = graph.multiply(%r, %r) : tensor<3xf32>
  %y = graph.add(%x, %s) : tensor<3xf32>
  func.return %y : tensor<3xf32>
}

// -----

// CHECK-LABEL: @wraps_in_its_own_type
// CHECK-NEXT: graph.constant [-56, 6] : tensor<2xi8>
func.func @wraps_in_its_own_type() -> tensor<2xi8> {
  %c = graph.constant [100, 3] : tensor<2xi8>
  %y = graph.add(%c, %c) : tensor<2xi8>
  func.return %y : tensor<2xi8>
}

// -----

// CHECK-LABEL: @a_great_broadcast_stays
// CHECK: graph.broadcast_to(%c)
func.func @a_great_broadcast_stays() -> tensor<4096x4096xf32> {
  %c = graph.constant [1.0] : tensor<1xf32>
  %y = graph.broadcast_to(%c) {shape = [4096, 4096]} : tensor<4096x4096xf32>
  func.return %y : tensor<4096x4096xf32>
}
