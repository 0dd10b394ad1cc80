// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p te-to-loop | filecheck %s --check-prefix=LOOP
// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p te-to-loop,loop-to-affine | filecheck %s --check-prefix=AFFINE
// RUN: stepwell-opt %s --split-input-file --target x86-64-v3 -p te-to-loop,loop-to-affine,affine-to-llvm | filecheck %s --check-prefix=LLVM

// Vectors along an open axis: whole ones, and a masked one at the end.
// LOOP: func.func @[[KERNEL:\w+]](%[[X:\w+]]: memref<?xf32>, %[[Y:\w+]]: memref<?xf32>, %sizes: memref<1xindex>, %begin: index, %end: index)
// LOOP: loop.for %[[I:\w+]] < {(n + 7) floordiv 8}
// LOOP-NEXT: loop.if [-%[[I]] * 8 + {n} - 8]
// LOOP-NEXT: loop.tile () vector (%[[L:\w+]] < 8) by 8
// LOOP-NEXT: loop.load %[[X]][%[[I]] * 8 + %[[L]]]
// LOOP: } else {
// LOOP: loop.tile () vector (%[[M:\w+]] < 8) by 8
// LOOP-NEXT: loop.load %[[X]][%[[I]] * 8 + %[[M]], -%[[I]] * 8 - %[[M]] + {n} - 1] else 0.0
// LOOP: loop.store %{{\w+}}, %[[Y]][%[[I]] * 8 + %[[M]], -%[[I]] * 8 - %[[M]] + {n} - 1]
// LOOP: %[[SIZES:\w+]] = plan.sizes [{n}]
// LOOP-NEXT: plan.launch @[[KERNEL]](%{{\w+}}, %{{\w+}}, %[[SIZES]])
// AFFINE: affine.load %sizes[0]
// AFFINE: vector.load
// AFFINE: vector.store
// AFFINE: } else {
// AFFINE: vector.maskedload
// AFFINE: vector.maskedstore
// LLVM: llvm.masked.load.v8f32.p0
// LLVM: llvm.masked.store.v8f32.p0
builtin.module attributes {stepwell.sizes = #graph.sizes<[{n} is axis 0 of input 0 typically 64], []>} {
  func.func @main(%x: tensor<?xf32, #graph.shape<[{n}]>>) -> tensor<?xf32, #graph.shape<[{n}]>> {
    %y = te.compute "twice" (%i < {n}) -> tensor<?xf32, #graph.shape<[{n}]>>
        schedule <"by hand" [d0 by 8, vector d0]> {
      %v = te.load %x[%i]
      %sum = scalar.add %v, %v : f32
      te.yield %sum
    }
    func.return %y : tensor<?xf32, #graph.shape<[{n}]>>
  }
}

// -----

// Rows along an open axis: a whole tile of 4, and then tiles of 2 whose rows stop at the last.
// LOOP: loop.if [-%[[I:\w+]] * 4 + {n} - 4]
// LOOP-NEXT: loop.tile (%{{\w+}} < 4) vector
// LOOP: } else {
// LOOP: loop.for %{{\w+}} < 2 within [0, %{{\w+}}]
// LOOP-NEXT: loop.tile (%{{\w+}} < 2) vector
// LOOP: scalar.min
// LOOP: %[[ROW:\w+]] = loop.index %{{\w+}} < 2
// LOOP-NEXT: loop.load {{.*}}%[[ROW]] * 8 +
// AFFINE: func.func @kernel_copy
// AFFINE-NOT: masked
builtin.module attributes {stepwell.sizes = #graph.sizes<[{n} is axis 0 of input 0 typically 64], []>} {
  func.func @main(%x: tensor<?x8xf32, #graph.shape<[{n}, 8]>>) -> tensor<?x8xf32, #graph.shape<[{n}, 8]>> {
    %y = te.compute "copy" (%i < {n}, %j < 8) -> tensor<?x8xf32, #graph.shape<[{n}, 8]>>
        schedule <"by hand" [d0 by 4, unroll d0, vector d1]> {
      %v = te.load %x[%i, %j]
      te.yield %v
    }
    func.return %y : tensor<?x8xf32, #graph.shape<[{n}, 8]>>
  }
}
