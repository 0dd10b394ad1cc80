// RUN: stepwell-opt %s -p fit-integers --target x86-64-v3 | filecheck %s --check-prefix WORDS
// RUN: stepwell-opt %s -p fit-integers --target cascadelake | filecheck %s --check-prefix VNNI
// RUN: stepwell-opt %s -p fit-integers --target rasp5 | filecheck %s --check-prefix SDOT
// RUN: stepwell-opt %s -p fit-integers --target cortex-m4 | filecheck %s --check-prefix SDOT

// The weights need all 8 bits. The quantiser writes 16-bit steps, so no zero point is left.
// WORDS: graph.quantise({{.*}}) {low = -7, high = 248} : tensor<1x3x8xi16>
// WORDS: graph.conv
// WORDS-NOT: graph.subtract

// The codes stay as they are. The kernel grows to four taps, and 7 * 891 is taken from the sums.
// VNNI: graph.quantise({{.*}}) : tensor<1x3x8xui8>
// VNNI: graph.constant [99, 99, 99, 0, 99, 99, 99, 0, 99, 99, 99, 0] : tensor<1x3x4xi8>
// VNNI: graph.conv({{.*}}) {pads = [1, 2], pad_value = 7, out_dtype = "int32"}
// VNNI: graph.constant [6237]
// VNNI: graph.subtract

// SDOT: graph.quantise({{.*}}) {low = -128, high = 127} : tensor<1x3x8xi8>
// SDOT: graph.conv({{.*}}pad_value = -121
func.func @main(%x: tensor<1x3x8xf32>) -> tensor<1x1x8xi32> {
  %s = graph.constant [0.25] : tensor<f32>
  %z = graph.constant [7] : tensor<ui8>
  %w = graph.constant [99] : tensor<1x3x3xi16>
  %q = graph.quantise(%x, %s, %z) : tensor<1x3x8xui8>
  %a = graph.centre(%q, %z) : tensor<1x3x8xi16>
  %y = graph.conv(%a, %w) {pads = [1, 1], out_dtype = "int32"} : tensor<1x1x8xi32>
  func.return %y : tensor<1x1x8xi32>
}
