// RUN: stepwell-opt %s --target x86-64-v3 -p loop-to-affine | filecheck %s --check-prefix AFFINE
// RUN: stepwell-opt %s --target x86-64-v3 -p loop-to-affine,affine-to-llvm | filecheck %s

// A buffer and its offset become one pointer, and a number is passed as it is.
// AFFINE: affine.for
// AFFINE: "plan.extern"(%x, {{.*}}callee = "scale"{{.*}} : (memref<64xf32>, index, f32) -> ()
// CHECK-DAG: llvm.call @sw_scale_{{.*}} : (!llvm.ptr, f32) -> ()
// CHECK-DAG: stepwell.passing = ["pointer", "value"]
func.func @rows(%x: memref<64xf32>, %begin: index, %end: index) {
  loop.for %row < 8 within [%begin, %end] {
    %start = loop.value [%row * 8] : index
    %two = scalar.constant 2.0 : f32
    plan.extern "scale" in "void scale(float *x, float by) {}"(%x, %start, %two)
    loop.yield
  }
  func.return
}
