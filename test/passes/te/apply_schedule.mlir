// Each stage below is named after the primitive that it shows.
// RUN: stepwell-opt %s --target aarch64 -p 'apply-schedule{stage=split steps="split d0 4"},apply-schedule{stage=fuse steps="fuse d0 d1"},apply-schedule{stage=reorder steps="reorder d1 d0"}' \
// RUN: | stepwell-opt -p 'apply-schedule{stage=unroll steps="split d2 2","unroll d2i","reorder d2o d2i d1","unroll d1"},apply-schedule{stage=vectorise steps="split d1 4","vectorise d1i"},apply-schedule{stage=parallelise steps="split d0 2","parallelise d0o"}' \
// RUN: | stepwell-opt -p 'apply-schedule{stage=tensorize steps="split d1 4","split d2 4","reorder d2o d2i d1i","tensorize d1i d2i fmla_by_lane"},apply-schedule{stage=inner steps="compute_at 1"},te-to-loop' \
// RUN: | filecheck %s
// RUN: not stepwell-opt %s -p 'apply-schedule{stage=split steps="split d7 2"}' 2>&1 | filecheck %s --check-prefix WRONG

// WRONG: step "split d7 2" of split: there is no loop d7. There are: d0, d1.

!matrix = tensor<6x8xf32>
func.func @main(%x: !matrix, %w: tensor<8x8xf32>) -> (!matrix, !matrix, !matrix, !matrix, !matrix, !matrix, !matrix, !matrix) {
  // Four rows, and then a tail of two.
  // CHECK-LABEL: func.func @kernel_split
  // CHECK: loop.for %task
  // CHECK-NEXT: loop.for %{{\w+}} < 4 {
  // CHECK-NEXT: loop.for %{{\w+}} < 8 {
  // CHECK: loop.for %[[I:\w+]] < 2 {
  // CHECK-NEXT: loop.for %[[J:\w+]] < 8 {
  // CHECK: loop.load %{{\w+}}[%[[I]] * 8 + %[[J]] + 32]
  %split = te.compute "split" (%i < 6, %j < 8) -> tensor<6x8xf32> {
    %v = te.load %x[%i, %j]
    te.yield %v
  }

  // CHECK-LABEL: func.func @kernel_fuse
  // CHECK: loop.for %[[BOTH:\w+]] < 48 {
  // CHECK-NEXT: loop.tile ()
  // CHECK-NEXT: loop.load %{{\w+}}[%[[BOTH]]]
  %fuse = te.compute "fuse" (%i < 6, %j < 8) -> tensor<6x8xf32> {
    %v = te.load %x[%i, %j]
    te.yield %v
  }

  // CHECK-LABEL: func.func @kernel_reorder
  // CHECK: loop.for %{{\w+}} < 8 {
  // CHECK-NEXT: loop.for %{{\w+}} < 6 {
  %reorder = te.compute "reorder" (%i < 6, %j < 8) -> tensor<6x8xf32> {
    %v = te.load %x[%i, %j]
    te.yield %v
  }

  // A result's axis joins the tile, and a sum's is written out.
  // CHECK-LABEL: func.func @kernel_unroll
  // CHECK: loop.tile (%{{\w+}} < 8) {
  // CHECK: loop.for %{{\w+}} < 4 init
  // CHECK-COUNT-2: scalar.fma
  // CHECK-NEXT: loop.yield
  %unroll = te.compute "unroll" (%i < 6, %j < 8) -> tensor<6x8xf32> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %left = te.load %x[%i, %k]
      %right = te.load %w[%k, %j]
      %product = scalar.mul %left, %right : f32
      %next = scalar.add %a, %product : f32
      te.yield %next
    }
    te.yield %sum
  }

  // CHECK-LABEL: func.func @kernel_vectorise
  // CHECK: loop.for %{{\w+}} < 2 {
  // CHECK-NEXT: loop.tile () vector (%{{\w+}} < 4) by 4 {
  %vectorise = te.compute "vectorise" (%i < 6, %j < 8) -> tensor<6x8xf32> {
    %v = te.load %x[%i, %j]
    te.yield %v
  }

  // CHECK-LABEL: func.func @kernel_parallelise
  // CHECK-NEXT: loop.for %task < 3 within [%begin, %end] {
  // CHECK: loop.for %{{\w+}} < 2 {
  %parallelise = te.compute "parallelise" (%i < 6, %j < 8) -> tensor<6x8xf32> {
    %v = te.load %x[%i, %j]
    te.yield %v
  }

  // CHECK-LABEL: func.func @kernel_tensorize
  // CHECK: loop.tile () vector (%[[LANE:\w+]] < 4) by 4 {
  // CHECK: loop.for %{{\w+}} < 2 init(%[[SUM:\w+]] =
  // CHECK-NEXT: loop.intrinsic "fmla_by_lane" %[[SUM]] (%[[STEP:\w+]] < 4) {
  // CHECK-NEXT: loop.load %{{\w+}}[{{.*}}%[[STEP]]]
  // CHECK-NEXT: loop.load %{{\w+}}[{{.*}}%[[STEP]] * 8]
  %tensorize = te.compute "tensorize" (%i < 6, %j < 8) -> tensor<6x8xf32> {
    %zero = scalar.constant 0.0 : f32
    %sum = te.reduce (%k < 8) init(%a = %zero) {
      %left = te.load %x[%i, %k]
      %right = te.load %w[%k, %j]
      %product = scalar.mul %left, %right : f32
      %next = scalar.add %a, %product : f32
      te.yield %next
    }
    te.yield %sum
  }

  // One row of "inner" is computed into scratch, for each row of "outer".
  // CHECK-LABEL: func.func @kernel_outer
  // CHECK: loop.for %{{\w+}} < 6 {
  // CHECK: loop.for %{{\w+}} < 8 {
  // CHECK: loop.store %{{\w+}}, %[[ROW:\w+]][%{{\w+}}]
  // CHECK: loop.for %{{\w+}} < 8 {
  // CHECK: loop.load %[[ROW]][%{{\w+}}]
  // CHECK: plan.scratch : memref<8xf32>
  %inner = te.compute "inner" (%i < 6, %j < 8) -> tensor<6x8xf32> {
    %v = te.load %x[%i, %j]
    te.yield %v
  }
  %outer = te.compute "outer" (%i < 6, %j < 8) -> tensor<6x8xf32> {
    %v = te.load %inner[%i, %j]
    te.yield %v
  }

  func.return %split, %fuse, %reorder, %unroll, %vectorise, %parallelise, %tensorize, %outer
    : !matrix, !matrix, !matrix, !matrix, !matrix, !matrix, !matrix, !matrix
}
