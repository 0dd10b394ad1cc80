// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p simplify | filecheck %s

// CHECK-LABEL: @dead_and_repeated
// CHECK-NEXT: %a = graph.relu(%x)
// CHECK-NEXT: %sum = graph.add(%a, %a)
// CHECK-NEXT: func.return %sum
func.func @dead_and_repeated(%x: tensor<4xf32>) -> tensor<4xf32> {
  %dead = graph.exp(%x) : tensor<4xf32>
  %a = graph.relu(%x) : tensor<4xf32>
  %b = graph.relu(%x) : tensor<4xf32>
  %sum = graph.add(%a, %b) : tensor<4xf32>
  func.return %sum : tensor<4xf32>
}

// -----

// CHECK-LABEL: @views_that_cancel
// CHECK-NEXT: func.return %x
func.func @views_that_cancel(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %a = graph.transpose(%x) {axes = [1, 2, 0]} : tensor<3x4x2xf32>
  %b = graph.transpose(%a) {axes = [2, 0, 1]} : tensor<2x3x4xf32>
  %c = graph.reshape(%b) {shape = [24]} : tensor<24xf32>
  %d = graph.reshape(%c) {shape = [2, 3, 4]} : tensor<2x3x4xf32>
  func.return %d : tensor<2x3x4xf32>
}

// -----

// CHECK-LABEL: @transposes_merge
// CHECK-NEXT: graph.transpose(%x) {axes = [2, 1, 0]}
// CHECK-NEXT: func.return
func.func @transposes_merge(%x: tensor<2x3x4xf32>) -> tensor<4x3x2xf32> {
  %a = graph.transpose(%x) {axes = [1, 2, 0]} : tensor<3x4x2xf32>
  %b = graph.transpose(%a) {axes = [1, 0, 2]} : tensor<4x3x2xf32>
  func.return %b : tensor<4x3x2xf32>
}

// -----

// CHECK-LABEL: @powers
// CHECK: %[[SQUARE:.*]] = graph.multiply(%x, %x) : tensor<4xf32> from "square"
// CHECK-NEXT: graph.power(%[[SQUARE]], %odd)
func.func @powers(%x: tensor<4xf32>) -> tensor<4xf32> {
  %two = graph.constant [2.0] : tensor<f32>
  %odd = graph.constant [2.7] : tensor<f32>
  %a = graph.power(%x, %two) : tensor<4xf32> from "square"
  %b = graph.power(%a, %odd) : tensor<4xf32>
  func.return %b : tensor<4xf32>
}

// -----

// CHECK-LABEL: @a_group_norm_keeps_the_images_axes
// CHECK-NEXT: graph.reshape(%x) {shape = [1, 2, 3, 4, 5]}
// CHECK-NEXT: graph.standardise({{.*}}) {axes = [2, 3, 4]
// CHECK-NEXT: graph.reshape({{.*}}) {shape = [1, 6, 4, 5]}
// CHECK-NEXT: func.return
func.func @a_group_norm_keeps_the_images_axes(%x: tensor<1x6x4x5xf32>) -> tensor<1x6x4x5xf32> {
  %a = graph.reshape(%x) {shape = [1, 2, 60]} : tensor<1x2x60xf32>
  %b = graph.standardise(%a) {axes = [2]} : tensor<1x2x60xf32>
  %c = graph.reshape(%b) {shape = [1, 6, 4, 5]} : tensor<1x6x4x5xf32>
  func.return %c : tensor<1x6x4x5xf32>
}
