// RUN: stepwell-opt %s --print-op-generic | stepwell-opt | filecheck %s

// The checks repeat the input, so what is printed also parses.
func.func @kernel(%buffer: memref<4xf32>, %holds: i1, %begin: index, %end: index) {
  plan.check %holds
  plan.prefetch %buffer[%begin] : memref<4xf32>
  plan.extern "f" in "void f(float *x) {\0A}"(%buffer, %begin)
  func.return
}
func.func @main() {
  %x = plan.input "entr\C3\A9e" : memref<2x2xf32>
  %y = plan.output "\E5\90\8D" : memref<4xi8>
  %small = plan.constant [1, -2] : tensor<2xi32>
  %large = plan.constant "0123456789abcdef0123456789abcdef" : tensor<100xf32>
  %open = plan.arena : memref<16xf32>
  %placed = plan.arena at 128 : memref<16xf32>
  %own = plan.scratch at 0 : memref<8xui8>
  plan.launch @kernel(%x, %placed) {tasks = 4 : i64, sources = ["\C3\A9"], strategy = "plain", macs = 0 : i64}
  func.return
}

// CHECK: func.func @kernel(%buffer: memref<4xf32>, %holds: i1, %begin: index, %end: index) {
// CHECK-NEXT:   plan.check %holds
// CHECK-NEXT:   plan.prefetch %buffer[%begin] : memref<4xf32>
// CHECK-NEXT:   plan.extern "f" in "void f(float *x) {\0A}"(%buffer, %begin)
// CHECK-NEXT:   func.return
// CHECK-NEXT: }
// CHECK-NEXT: func.func @main() {
// CHECK-NEXT:   %x = plan.input "entr\C3\A9e" : memref<2x2xf32>
// CHECK-NEXT:   %y = plan.output "\E5\90\8D" : memref<4xi8>
// CHECK-NEXT:   %small = plan.constant [1, -2] : tensor<2xi32>
// CHECK-NEXT:   %large = plan.constant "0123456789abcdef0123456789abcdef" : tensor<100xf32>
// CHECK-NEXT:   %open = plan.arena : memref<16xf32>
// CHECK-NEXT:   %placed = plan.arena at 128 : memref<16xf32>
// CHECK-NEXT:   %own = plan.scratch at 0 : memref<8xui8>
// CHECK-NEXT:   plan.launch @kernel(%x, %placed) {tasks = 4 : i64, sources = ["\C3\A9"], strategy = "plain", macs = 0 : i64}
// CHECK-NEXT:   func.return
// CHECK-NEXT: }
