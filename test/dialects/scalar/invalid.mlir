// RUN: stepwell-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: add takes 2 operands, not 1
func.func @body(%a: f32, %n: i32, %v: vector<4xf32>) {
  %r = scalar.add %a : f32
  func.return
}

// -----

// CHECK: add needs operands of one type, not float32 and int32
func.func @body(%a: f32, %n: i32, %v: vector<4xf32>) {
  %r = scalar.add %a, %n : f32
  func.return
}

// -----

// CHECK: sqrt is not defined on int32
func.func @body(%a: f32, %n: i32, %v: vector<4xf32>) {
  %r = scalar.sqrt %n : i32
  func.return
}

// -----

// CHECK: the condition must be bool, not int32
func.func @body(%a: f32, %n: i32, %v: vector<4xf32>) {
  %r = scalar.select %n, %a, %a : f32
  func.return
}

// -----

// CHECK: the result must be bool, not float32
func.func @body(%a: f32, %n: i32, %v: vector<4xf32>) {
  %r = scalar.lt %a, %a : f32
  func.return
}

// -----

// CHECK: the operands and the result must have the same number of lanes
func.func @body(%a: f32, %n: i32, %v: vector<4xf32>) {
  %r = scalar.add %a, %v : vector<4xf32>
  func.return
}

// -----

// CHECK: there is no bitcast to bool
func.func @body(%a: f32, %n: i32, %v: vector<4xf32>) {
  %r = scalar.bitcast %n : i1
  func.return
}

// -----

// CHECK: a bitcast must keep the number of bits
func.func @body(%a: f32, %n: i32, %v: vector<4xf32>) {
  %r = scalar.bitcast %n : f64
  func.return
}

// -----

// CHECK: i7 is not an element type
func.func @body(%a: f32, %n: i32, %v: vector<4xf32>) {
  %r = scalar.cast %n : i7
  func.return
}

// -----

// CHECK: a constant takes one number, or one for each lane
func.func @body(%a: f32, %n: i32, %v: vector<4xf32>) {
  %r = scalar.constant [1, 2] : vector<4xi32>
  func.return
}

// -----

// CHECK: 0.5 is not a value of type int32
func.func @body(%a: f32, %n: i32, %v: vector<4xf32>) {
  %r = scalar.constant 0.5 : i32
  func.return
}

// -----

// CHECK: pack takes one scalar, or one for each lane
func.func @body(%a: f32, %n: i32, %v: vector<4xf32>) {
  %r = scalar.pack %a, %a : vector<4xf32>
  func.return
}

// -----

// CHECK: shuffle takes one vector, or two of one type
func.func @body(%a: f32, %n: i32, %v: vector<4xf32>) {
  %r = scalar.shuffle [0] %a : f32
  func.return
}

// -----

// CHECK: a picked lane is out of range
func.func @body(%a: f32, %n: i32, %v: vector<4xf32>) {
  %r = scalar.shuffle [4] %v : f32
  func.return
}

// -----

// CHECK: the result must have the operands' element type, and a lane for each pick
func.func @body(%a: f32, %n: i32, %v: vector<4xf32>) {
  %r = scalar.shuffle [0, 1] %v : vector<4xf32>
  func.return
}

// -----

// CHECK: a C function's result must have the type of its first operand
func.func @body(%a: f32, %n: i32, %v: vector<4xf32>) {
  %r = scalar.call "f" in "" %v : f32
  func.return
}
