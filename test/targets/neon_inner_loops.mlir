// The float convolution's inner loop is vector multiply-adds by lane: no spill, no scalar float.
// RUN: stepwell compile %s --target rasp5 --opt-level 2 --emit asm | %python %S/Inputs/inner_loop.py | filecheck %s --check-prefix A64
// RUN: stepwell compile %s --target aarch64 --opt-level 2 --emit asm | %python %S/Inputs/inner_loop.py | filecheck %s --check-prefix A64
// RUN: stepwell compile %s --target rasp4b --opt-level 2 --emit asm | %python %S/Inputs/inner_loop.py | filecheck %s --check-prefix A32

// A64-NOT: {{\[sp|f[a-z]+ s[0-9]}}
// A64: fmla v{{[0-9]+}}.4s, v{{[0-9]+}}.4s, v{{[0-9]+}}.s[{{[0-3]}}]
// A64-NOT: {{\[sp|f[a-z]+ s[0-9]}}

// A32-NOT: {{sp\b|vstmia|f32 s[0-9]}}
// A32: vmla.f32 q{{[0-9]+}}, q{{[0-9]+}}, d{{[0-9]+}}[{{[01]}}]
// A32-NOT: {{sp\b|vstmia|f32 s[0-9]}}
func.func @main(%image: tensor<1x64x30x30xf32>) -> tensor<1x30x30x64xf32> {
  %weight = graph.constant 0.5 : tensor<64x64x3x3xf32>
  %conv = graph.conv(%image, %weight) {pads = [1, 1, 1, 1]} : tensor<1x64x30x30xf32>
  %relu = graph.relu(%conv) : tensor<1x64x30x30xf32>
  %result = graph.transpose(%relu) {axes = [0, 2, 3, 1]} : tensor<1x30x30x64xf32>
  func.return %result : tensor<1x30x30x64xf32>
}
