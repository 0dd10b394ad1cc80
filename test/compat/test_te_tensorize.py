"""`tensorize`, with intrinsics in C and in vector loads and stores."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from te_formulas import convolution, product

from checking import skip_unless_runnable
from stepwell.compat import tvm
from stepwell.compat.tvm import te, tir
from stepwell.compat.tvm.contrib import clang

SOURCE = """
extern "C" { /* } */
int reset(float *sums, int count) { for (int j = 0; j < count; j++) sums[j] = 0; return 0; }
}
extern "C" void update(float *sums, const float *row, const float *rows, int stride, double one) {
  for (int k = 0; k < 3; k++)
    for (int j = 0; j < 4; j++) sums[j] += one * row[k] * rows[k * stride + j];
}
"""


def row_times_block(parts="reset update", strides=None, term=lambda a, b: a * b):
    row, rows, k = te.placeholder((3,)), te.placeholder((3, 4)), te.reduce_axis((0, 3))
    sums = te.compute((4,), lambda j: te.sum(term(row[k], rows[k, j]), k))
    buffer = tir.decl_buffer(rows.shape, strides=strides or [te.var("stride"), 1])

    def statements(ins, outs):
        reset = tir.call_extern("int32", "reset", outs[0].access_ptr("w"), 4)
        pointers = [each.access_ptr("r") for each in (*outs, *ins)]
        update = tir.call_extern("int32", "update", *pointers, buffer.strides[0], 1.0)
        both = tir.ir_builder.create()
        both.emit(reset)
        both.emit(update)
        return (both.get(), reset if "reset" in parts else None, update) if parts else both.get()

    return te.decl_tensor_intrin(sums.op, statements, binds={rows: buffer})


def tensorized(intrinsic, sizes=(5, 8, 6), source=SOURCE, pragma="import_c"):
    """The product is computed in the loops of its reader, so its strides are not the tensor's."""
    args, meaning = product(*sizes)
    c, d = args[2].op.input_tensors[0], args[2]
    s = te.create_schedule(d.op)
    s[c].compute_at(s[d], s[d].split(d.op.axis[0], 2)[0])
    (j_outer, j), (k_outer, k) = s[c].split(c.op.axis[1], 4), s[c].split(*c.op.reduce_axis, 3)
    s[c].reorder(*([j_outer, k_outer, j] if sizes[2] > 3 else [j_outer, j, k_outer]), k)
    s[c].tensorize(j, intrinsic)
    s[c].pragma(j_outer, pragma, source)
    return s, args, meaning


def check(s, args, meaning, target="llvm"):
    rng = np.random.default_rng(0)
    inputs = [rng.integers(-4, 5, each.shape).astype("float32") for each in args[:-1]]
    tvm.build(s, args, target)(*inputs, out := tvm.nd.empty(args[-1].shape))
    assert_array_equal(out.numpy(), meaning(*inputs))


@pytest.mark.parametrize(
    ("target", "parts", "depth"),
    [("llvm", "reset update", 6), ("llvm", "", 3), ("c", "update", 6), ("rasp4b", "update", 6)],
)
def test_a_c_function(target, parts, depth):
    skip_unless_runnable("c")
    skip_unless_runnable("c" if target == "llvm" else target)
    source = clang.create_llvm(SOURCE)
    s, args, meaning = tensorized(row_times_block(parts), (5, 8, depth), source, "import_llvm")
    assert "update(&C[" in str(tvm.lower(s, args))
    check(s, args, meaning, target)


@pytest.mark.parametrize(
    ("intrinsic", "changes", "words"),
    [
        (row_times_block(""), {}, "needs \\(body, reset, update\\)"),
        (row_times_block(term=lambda a, b: a + b), {}, "it computes"),
        (row_times_block(), {"sizes": (5, 6, 6)}, "j.inner would be a short one"),
        (
            row_times_block(),
            {"sizes": (5, 2, 6)},
            "a block of \\[4\\], but the loops cover \\[2\\]",
        ),
        (row_times_block(strides=[4, 1]), {}, "a stride of 4 .* not 8"),
    ],
)
def test_a_misfit_names_the_axis(intrinsic, changes, words):
    with pytest.raises(tvm.TVMError, match=f"axis j.inner cannot be tensorized.*{words}"):
        tvm.build(*tensorized(intrinsic, **changes)[:2])


@pytest.mark.parametrize(
    "source", [SOURCE.replace("float *sums, int", "int *sums, int"), SOURCE.replace("reset", "no")]
)
def test_c_that_does_not_fit_its_call_is_refused(source):
    skip_unless_runnable("c")
    with pytest.raises(tvm.TVMError, match="must define `void reset"):
        tvm.build(*tensorized(row_times_block(), source=source)[:2])


def test_llvm_text_is_refused():
    with pytest.raises(tvm.TVMError, match="import_c"):
        tensorized(row_times_block(), source="define void @f() { ret void }", pragma="import_llvm")


def test_a_convolution_by_vector_statements():
    line, taps, r = te.placeholder((10,)), te.placeholder((3,)), te.reduce_axis((0, 3))
    sums = te.compute((8,), lambda j: te.sum(line[j + r] * taps[r], r))

    def statements(ins, outs):
        builder = tir.ir_builder.create()
        with builder.for_range(0, 3) as tap:
            products = ins[0].vload(tap, "float32x8") * ins[1].vload(tap)
            builder.emit(outs[0].vstore(0, outs[0].vload(0, "float32x8") + products))
        return None, outs[0].vstore(0, tir.const(0, "float32x8")), builder.get()

    args, meaning = convolution(3, 16, 2)
    y = args[-1]
    s = te.create_schedule(y.op)
    outer, inner = s[y].split(y.op.axis[2], 8)
    s[y].reorder(outer, *y.op.reduce_axis[:2], inner)
    s[y].tensorize(inner, te.decl_tensor_intrin(sums.op, statements))
    check(s, args, meaning)
