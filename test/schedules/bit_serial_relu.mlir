// RUN: stepwell compile %s --target rasp4b --emit te | filecheck %s
// RUN: stepwell compile %s --target rasp4b --emit asm | filecheck %s --check-prefix ARM
// RUN: stepwell compile %s --target rasp4b64 --emit asm | filecheck %s --check-prefix ARM64
// RUN: stepwell compile %s --target icelake-server --emit asm | filecheck %s --check-prefix AVX512
// RUN: stepwell compile %s --target x86-64-v3 --emit asm | filecheck %s --check-prefix AVX2

// A ReLU after a bit-serial convolution runs in its kernel, before the one store.
func.func @main(%x: tensor<1x4x4x32xi16>) -> tensor<1x4x4x32xi16> attributes {inputs = ["x"], outputs = ["y"]} {
  %one = graph.constant [1] : tensor<ui32>
  %w = graph.broadcast_to(%one) {shape = [32, 32, 3, 3]} : tensor<32x32x3x3xui32>
  %planar = graph.transpose(%x) {axes = [0, 3, 1, 2]} : tensor<1x32x4x4xi16>
  %sums = graph.bitserial_conv2d(%planar, %w) {pads = [1, 1, 1, 1]} : tensor<1x32x4x4xi16>
  %pixels = graph.transpose(%sums) {axes = [0, 2, 3, 1]} : tensor<1x4x4x32xi16>
  %y = graph.relu(%pixels) : tensor<1x4x4x32xi16>
  func.return %y : tensor<1x4x4x32xi16>
}

// CHECK: %[[RESULT:.*]] = te.compute "bit_plane_conv"
// CHECK-NEXT: schedule <"bit-serial vcnt_32
// CHECK: scalar.popcount
// CHECK-NOT: te.compute
// CHECK: %[[RELU:.*]] = scalar.max
// CHECK-NEXT: te.yield %[[RELU]]
// CHECK-NEXT: }
// CHECK-NEXT: func.return %[[RESULT]]

// ARM: vcnt.8
// ARM: vpadal.u16
// ARM: vmax.s16

// ARM64: cnt v{{[0-9]+}}.16b
// ARM64: uadalp

// AVX512: vpopcntd {{.*}}zmm

// AVX2: vpshufb {{.*}}ymm
