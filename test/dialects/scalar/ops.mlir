// RUN: stepwell-opt %s --print-op-generic | stepwell-opt | filecheck %s

// The checks repeat the input, so what is printed also parses.
func.func @body(%a: f32, %v: vector<4xf32>, %n: vector<8xui8>) {
  %zero = scalar.constant -0.0 : f32
  %lanes = scalar.constant [0.1, inf, -inf, nan] : vector<4xf32>
  %most = scalar.constant 18446744073709551615 : ui64
  %yes = scalar.constant true : i1
  %root = scalar.sqrt %a : f32
  %all = scalar.pack %a : vector<4xf32>
  %pair = scalar.pack %a, %zero : vector<2xf32>
  %sum = scalar.fma %v, %lanes, %all : vector<4xf32>
  %less = scalar.lt %v, %sum : vector<4xi1>
  %least = scalar.select %less, %v, %sum : vector<4xf32>
  %whole = scalar.cast %least : vector<4xi32>
  %words = scalar.bitcast %n : vector<2xi32>
  %bits = scalar.popcount %n : vector<8xui8>
  %mixed = scalar.shuffle [0, 7, -1, 2] %v, %sum : vector<4xf32>
  %last = scalar.shuffle [3] %v : f32
  %rough = scalar.call "llvm.x86.sse.rcp.ps" %v : vector<4xf32>
  %own = scalar.call "f" in "void f(float *s) {\0A}" %v : vector<4xf32>
  func.return
}

// CHECK: func.func @body(%a: f32, %v: vector<4xf32>, %n: vector<8xui8>) {
// CHECK-NEXT:   %zero = scalar.constant -0.0 : f32
// CHECK-NEXT:   %lanes = scalar.constant [0.1, inf, -inf, nan] : vector<4xf32>
// CHECK-NEXT:   %most = scalar.constant 18446744073709551615 : ui64
// CHECK-NEXT:   %yes = scalar.constant true : i1
// CHECK-NEXT:   %root = scalar.sqrt %a : f32
// CHECK-NEXT:   %all = scalar.pack %a : vector<4xf32>
// CHECK-NEXT:   %pair = scalar.pack %a, %zero : vector<2xf32>
// CHECK-NEXT:   %sum = scalar.fma %v, %lanes, %all : vector<4xf32>
// CHECK-NEXT:   %less = scalar.lt %v, %sum : vector<4xi1>
// CHECK-NEXT:   %least = scalar.select %less, %v, %sum : vector<4xf32>
// CHECK-NEXT:   %whole = scalar.cast %least : vector<4xi32>
// CHECK-NEXT:   %words = scalar.bitcast %n : vector<2xi32>
// CHECK-NEXT:   %bits = scalar.popcount %n : vector<8xui8>
// CHECK-NEXT:   %mixed = scalar.shuffle [0, 7, -1, 2] %v, %sum : vector<4xf32>
// CHECK-NEXT:   %last = scalar.shuffle [3] %v : f32
// CHECK-NEXT:   %rough = scalar.call "llvm.x86.sse.rcp.ps" %v : vector<4xf32>
// CHECK-NEXT:   %own = scalar.call "f" in "void f(float *s) {\0A}" %v : vector<4xf32>
// CHECK-NEXT:   func.return
// CHECK-NEXT: }
