"""Schedules and intrinsics, written as a user would."""

import shutil
import subprocess

import numpy as np
import pytest
from this_system import LIBRARY, needs_linux

import stepwell as sw
from checking import check, random, skip_unless_runnable
from stepwell import extend, te

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def convolved(image, filters, dtype):
    padded = np.pad(image.astype(dtype), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("ncyxrs,kcrs->nkyx", windows, filters.astype(dtype))


IMAGE, FILTERS = random((1, 6, 5, 7)), random((10, 6, 3, 3), seed=1)
MAPPED = convolved(IMAGE, FILTERS, "float32")


def schedule_conv(**options):
    seen = []

    @extend.schedule("conv", **options)
    def mine(loops):
        seen.append([loops.extent(loop) for loop in loops.spatial + loops.reduction])
        (n, k, y, x), (c, r, s) = loops.spatial, loops.reduction
        (k_outer, k_inner), (x_outer, x_inner) = loops.split(k, 4), loops.split(x, 2)
        loops.pack(loops.operands[0], 0, 2, 3, 1)
        loops.pack(loops.operands[1], (0, 4), 2, 3, 1, 0)
        loops.reorder(y, n, k_outer, x_outer, r, s, c, x_inner, k_inner)
        loops.parallelise(y)
        loops.unroll(x_inner)
        loops.vectorise(k_inner)

    return seen


def conv(x=None):
    return sw.nn.conv2d(sw.var("x", IMAGE.shape) if x is None else x, FILTERS, padding=1)


TURN = (0, 2, 3, 1)
AROUND = {
    "epilogue": (lambda x: sw.nn.relu(1.0 + conv(x)), np.maximum(MAPPED + 1, 0)),
    "transposed": (lambda x: sw.transpose(conv(x), TURN) * 2.0, MAPPED.transpose(TURN) * 2),
    "flattened": (lambda x: sw.reshape(conv(x), (10, 35)) - 1.0, MAPPED.reshape(10, 35) - 1),
    "summed": (lambda x: sw.sum(conv(x * 2.0), axis=1), MAPPED.sum(1) * 2),
    "joined": (lambda x: sw.concatenate([conv(x), x], 1), np.concatenate([MAPPED, IMAGE], 1)),
}


@pytest.mark.parametrize("name", AROUND)
@pytest.mark.host_only
def test_a_schedule_sees_the_ops_own_axes_whatever_is_around_it(name):
    seen, (build, expected) = schedule_conv(), AROUND[name]
    check(build(sw.var("x", IMAGE.shape)), {"x": IMAGE}, expected, opt_levels=[2, 3], atol=1e-4)
    assert seen == [[1, 10, 5, 7, 6, 3, 3]] * 2


@pytest.mark.parametrize("kind", ["pruned", "int8", "binary", "float16"])
def test_no_pass_puts_its_own_form_in_place_of_a_claimed_layer(kind):
    x, weight = sw.var("x", (64, 1024)), random((512, 1024))
    layers = {
        "pruned": lambda: sw.nn.dense(x, weight * (weight > 2)),
        "int8": lambda: sw.nn.dense(x.astype("int8"), weight.astype("int8"), out_dtype="int32"),
        "binary": lambda: sw.nn.dense((x > 0).astype("float32"), np.sign(weight)),
        "float16": lambda: sw.nn.dense(x, weight.astype("float16").astype("float32")),
    }

    def text(opt_level):
        return sw.compile(layers[kind](), target="x86-64-v3", opt_level=opt_level).ir("graph")

    assert text(3) != text(1)
    extend.schedule("dense")(lambda loops: False)
    assert text(3) == text(1)


def test_the_epilogue_joins_the_scheduled_stage():
    schedule_conv()
    text = sw.compile(sw.nn.relu(conv() + 1.0)).ir("te")
    assert "scalar.max" in text[text.index('schedule <"mine"') :]
    assert text.count("te.compute") == 2  # The other packs the input.


def test_a_claimed_op_is_neither_folded_nor_replaced():
    def graph(y):
        return sw.compile(y, target="x86-64-v3").ir("graph")

    x, ones = sw.var("x", (1, 64, 28, 28)), np.ones(64, "f")
    models = {
        "conv": [conv(sw.const(IMAGE)), sw.nn.conv2d(x, random((64, 64, 3, 3)))],
        "batch_norm": [sw.nn.batch_norm(x, ones, ones, ones, ones)],
        "power": [x**2.0],
    }
    for op, outputs in models.items():
        assert not any(f"graph.{op}(" in graph(y) for y in outputs)
        extend.schedule(op)(lambda loops: None)
        assert all(f"graph.{op}(" in graph(y) for y in outputs)
        extend.unschedule(op)
        assert f"graph.{op}(" not in graph(outputs[0])


@pytest.mark.parametrize("op", ["relu", "transpose", "concat"])
def test_a_light_op_keeps_its_schedule(op):
    @extend.schedule(op)
    def mine(loops):
        loops.vectorise(loops.spatial[-1])

    x, a = sw.var("x", (5, 9)), random((5, 9))
    y = sw.sum(sw.concatenate([sw.transpose(sw.nn.relu(x + 1.0)), sw.transpose(x)], 1), axis=0)
    check(y, {"x": a}, np.concatenate([np.maximum(a + 1, 0).sum(1), a.sum(1)]), opt_levels=[2])
    assert 'schedule <"mine"' in sw.compile(y).ir("te")


def test_a_schedule_holds_for_its_targets_and_may_decline():
    schedule_conv(target=["aarch64", "c"])
    used = [
        t for t in ("rasp5", "c", "rasp4b") if '"mine"' in sw.compile(conv(), target=t).ir("te")
    ]
    assert used == ["rasp5", "c"]

    @extend.schedule("conv")
    def mine(loops):
        return False

    assert '"mine"' not in sw.compile(conv(), target="c").ir("te")
    with pytest.raises(sw.Error, match="rasp9"):
        extend.schedule("conv", target="rasp9")


def test_a_named_stage_inside_another():
    @extend.op
    def blurred(x):
        rows, columns = x.shape
        across = te.compute([rows, columns - 1], lambda i, j: x[i, j] + x[i, j + 1], name="across")
        return te.compute([rows - 1, columns - 1], lambda i, j: across[i, j] + across[i + 1, j])

    @extend.schedule(blurred, stage="across")
    def inner(loops):
        loops.compute_at(1)

    @extend.schedule(blurred)
    def outer(loops):
        loops.parallelise(loops.split(loops.spatial[0], 4)[0])

    a, y = random((11, 9)), sw.nn.relu(blurred(sw.var("x", (11, 9))))
    expected = np.maximum(a[:-1, :-1] + a[:-1, 1:] + a[1:, :-1] + a[1:, 1:], 0)
    check(y, {"x": a}, expected, opt_levels=[2])
    assert sw.compile(y).ir("loop").count("plan.launch") == 1


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda loops: loops.spatial[9], r"schedules.py:\d+: IndexError"),
        (lambda loops: loops.split(0, 4), "a loop is needed here, not 0"),
        (lambda loops: loops.parallelise(loops.reduction[0]), "a reduction cannot be parallel"),
        (lambda loops: loops.pack(loops.operands[0], 0, 1), "must list each axis"),
    ],
)
def test_errors_name_the_schedule_and_the_node(edit, said):
    extend.schedule("conv")(edit)
    with pytest.raises(sw.Error, match=rf'schedule "<lambda>" of .*\(conv2d\): .*{said}'):
        sw.compile(conv())


@pytest.mark.parametrize(
    ("op", "stage", "said"),
    [
        ("named_twice", "frist", "'frist', but named_twice has stage='first', stage='second'"),
        ("named_twice", None, "None, but named_twice has stage='first'"),
        ("relu", "body", "'body', but relu has stage=None"),
    ],
)
def test_a_schedule_for_a_missing_stage_is_reported(op, stage, said):
    @extend.op
    def named_twice(x):
        first = te.compute(x.shape, lambda i: x[i] + 1, name="first")
        return te.compute(x.shape, lambda i: first[i] * 2, name="second")

    y = sw.nn.relu(named_twice(sw.var("x", (4,))))
    extend.schedule(op, stage=stage)(lambda loops: None)
    with pytest.warns(UserWarning, match=said):
        sw.compile(y).ir("te")


@pytest.mark.parametrize("sizes", [(1, 8, 8), (2, 1, 1), (1, 1, 4), (2, 4, 8), (1, 8, 1)])
def test_a_sweep_over_tile_sizes(sizes):
    rows, columns, lanes = sizes

    @extend.schedule("dense")
    def tiled(loops):
        (i, j), (k,) = loops.spatial, loops.reduction
        (i_outer, i_inner), (j_outer, j_tile) = loops.split(i, rows), loops.split(j, columns)
        j_middle, j_inner = loops.split(j_tile, lanes)
        k_outer, k_inner = loops.split(k, rows)
        loops.pack(loops.operands[1], (0, columns), 1, 0)
        loops.reorder(i_outer, j_outer, k_outer, k_inner, i_inner, j_middle, j_inner)
        loops.parallelise(i_outer)
        loops.unroll(k_inner, i_inner, j_middle)
        loops.vectorise(j_inner)

    a, b = random((5, 7)), random((19, 7), seed=1)
    check(sw.nn.dense(sw.var("a", a.shape), b), {"a": a}, a @ b.T, opt_levels=[2])


def test_loops_of_one_step_can_fuse():
    @extend.schedule("relu")
    def joined(loops):
        (i_outer, i_inner), (j_outer, j_inner) = (loops.split(loop, 1) for loop in loops.spatial)
        loops.reorder(i_outer, j_outer, i_inner, j_inner)
        loops.parallelise(loops.fuse(i_outer, loops.fuse(*loops.split(j_outer, 1))))
        loops.vectorise(loops.fuse(i_inner, j_inner))

    a, y = random((5, 7)), sw.nn.relu(sw.var("x", (5, 7)))
    assert '"joined" [parallel d0 * d1]' in sw.compile(y).ir("te")
    check(y, {"x": a}, np.maximum(a, 0), opt_levels=[2])


SOURCE = """
#include <stdint.h>
/* Größe: 8 x 3. */
#define inputs not_ours
static int32_t times(int8_t a, int8_t b) { return a * b; }
void dot(int32_t *sums, const int8_t *a, const int8_t *b) {
  for (int i = 0; i < 8; i++)
    for (int j = 0; j < 3; j++) sums[i] += times(a[j], b[i * 3 + j]);
}
"""
A, B = random((5, 11), "int8"), random((13, 11), "int8", seed=1)
PRODUCT = A.astype("int32") @ B.T.astype("int32")


def dot(source=SOURCE, dtype="int8", **options):
    @extend.intrinsic(extend.CFunction("dot", source), ((3,), dtype), ((8, 3), "int8"), **options)
    def own_dot(a, b):
        wide = "int32"
        return te.compute(
            [8], lambda i: te.sum(3, lambda j: a[j].astype(wide) * b[i, j].astype(wide))
        )

    return own_dot


def tensorize_dense(intrinsic, lanes=8, depth=3, packed=False):
    @extend.schedule("dense")
    def blocks(loops):
        (i, j), (k,) = loops.spatial, loops.reduction
        (j_outer, j_inner), (k_outer, k_inner) = loops.split(j, lanes), loops.split(k, depth)
        if packed:
            loops.pack(loops.operands[1], (0, lanes), (1, depth), 0, 1)
        loops.reorder(i, j_outer, k_outer, k_inner, j_inner)
        loops.tensorize(j_inner, k_inner, intrinsic)


def dense(b=B):
    return sw.nn.dense(sw.var("a", (5, b.shape[1]), b.dtype), b, out_dtype="int32")


@needs_cc
@pytest.mark.parametrize(
    ("target", "packed"),
    [("host", False), ("host", True), ("c", False), ("c", True), ("rasp5", True), ("rasp4b", True)],
)
def test_a_c_function_with_tails_on_both_sides(target, packed):
    tensorize_dense(dot(), packed=packed)
    check(dense() + 1, {"a": A}, PRODUCT + 1, opt_levels=[2], targets=[target])


@needs_cc
def test_a_c_function_can_be_defined_again():
    tensorize_dense(dot())
    texts = [sw.compile(dense(B[:4, :9])).ir(stage).encode() for stage in ("loop", "affine")]
    product = A[:, :9].astype("int32") @ B[:, :9].T
    for factor in 1, 2:
        dot(SOURCE.replace("a * b", f"a * b * {factor}"))
        for model in dense(B[:4, :9]), texts[0]:
            np.testing.assert_array_equal(sw.compile(model)(A[:, :9]), product[:, :4] * factor)
        # At the affine stage, the text holds the source.
        np.testing.assert_array_equal(sw.compile(texts[1])(A[:, :9]), product[:, :4])


@needs_cc
@needs_linux("the linker flags that this uses")
def test_exports_hold_the_c_function(tmp_path):
    tensorize_dense(dot())
    model = sw.compile(dense())
    model.export(tmp_path / LIBRARY)
    np.testing.assert_array_equal(sw.load(tmp_path / LIBRARY)(A), PRODUCT)
    for name in "one", "two":
        model.export(tmp_path / f"{name}.o")
    sw.compile(dense(), target="c").export(tmp_path / "three.c")
    assert SOURCE in (tmp_path / "three.c").read_text(encoding="utf-8")
    strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-fPIC", "-shared", "-Wl,-z,defs"]
    link = ["cc", *strict, "one.o", "two.o", "three.c", "-o", "all.so", "-pthread", "-lm"]
    subprocess.run(link, cwd=tmp_path, check=True)


@needs_cc
@pytest.mark.parametrize(
    ("source", "said"),
    [
        (SOURCE.replace("const int8_t *a", "const uint8_t *a"), "conflicting types"),
        (SOURCE.replace("a * b;", "a * b"), r"dot\.c:5:"),
        (SOURCE.replace("void dot", "void other"), "dot"),
    ],
    ids=["types", "syntax", "name"],
)
def test_faulty_c_is_explained(source, said):
    tensorize_dense(dot(source))
    wanted = r"`void dot\(int32_t \*, const int8_t \*, const int8_t \*\)`"
    with pytest.raises(sw.Error, match=f"(?s)must define {wanted}.*{said}"):
        sw.compile(dense())


@needs_cc
def test_only_an_intrinsic_with_a_cost_is_offered_to_built_in_schedules():
    source = """
    void fused(double *sums, const double *a, const double *b) {
      for (int i = 0; i < 8; i++) sums[i] += a[0] * b[i] + a[1] * b[8 + i];
    }"""
    a, b = random((9, 6), "float64"), random((16, 6), "float64")
    for cost in None, 0.1:

        @extend.intrinsic(extend.CFunction("fused", source), ([2], "f8"), ([2, 8], "f8"), cost=cost)
        def own_fused(a, b):
            return te.compute([8], lambda i: te.sum(2, lambda j: a[j] * b[j, i]))

        model = sw.compile(sw.nn.dense(sw.var("a", a.shape, a.dtype), b))
        assert ("own_fused" in model.ir("te")) == (cost is not None)
        np.testing.assert_allclose(model(a), a @ b.T)


def test_mismatches_are_explained_when_the_schedule_is_checked():
    def fails(said, y=None):
        with pytest.raises(sw.Error, match=f'schedule "blocks" of .*{said}'):
            sw.compile(dense() if y is None else y, target="rasp5").ir("te")

    tensorize_dense(dot(), depth=4)
    fails("8 lanes, 3 deep, but the block is 8 lanes, 4 deep")
    tensorize_dense(dot(dtype="uint8"))
    fails("it has a load giving uint8 where the block has a load giving int8")
    tensorize_dense(dot(target="x86_64"))
    fails("target rasp5 does not have intrinsic own_dot")

    @extend.op
    def sheared(a, b):
        def product(i, j, k):
            return a[i, (j + k) % 11].astype("int32") * b[j, k].astype("int32")

        return te.compute([5, 13], lambda i, j: te.sum(11, lambda k: product(i, j, k)))

    @extend.schedule(sheared)
    def blocks(loops):
        (j_outer, j), (k_outer, k) = (
            loops.split(loops.spatial[1], 8),
            loops.split(*loops.reduction, 3),
        )
        loops.reorder(j_outer, k_outer, k, j)
        loops.tensorize(j, k, dot())

    fails(r"operand 0 is the same for all lanes, but .* at \[.*lane", sheared(A, B))


def llvm_dot(name, dtype="int8"):
    @extend.intrinsic(name, ((4, 4), dtype), ((4, 4), dtype))
    def by_name(a, b):
        wide = "int32"
        return te.compute(
            [4], lambda i: te.sum(4, lambda j: a[i, j].astype(wide) * b[i, j].astype(wide))
        )

    return by_name


def test_an_llvm_intrinsic_by_name():
    skip_unless_runnable("rasp5")
    tensorize_dense(llvm_dot("llvm.aarch64.neon.udot.v4i32.v16i8", "uint8"), 4, 4)
    a, b = A.view("uint8"), B.view("uint8")
    model = sw.compile(dense(b), target="rasp5")
    assert "udot" in model.ir("asm")
    np.testing.assert_array_equal(model(a), a.astype("int32") @ b.T)


@pytest.mark.parametrize(
    ("name", "target", "said"),
    [
        ("llvm.aarch64.neon.sdot.v4i32.v16i8", "rasp4b64", "does not have intrinsic by_name"),
        ("llvm.aarch64.neon.sdot.v4i32.v16i8", "c", "does not have intrinsic by_name"),
        ("llvm.x86.avx2.vpdpbssd.128", "x86-64-v3", "LLVM cannot compile .* for target x86-64-v3"),
        ("llvm.x86.sse2.pmadd.wd", "x86-64-v3", "LLVM (cannot compile|refuses)"),
        ("llvm.x86.misspelt", "x86-64-v3", "llvm.x86.misspelt"),
    ],
)
def test_an_intrinsic_that_cannot_be_selected_is_an_error(name, target, said, tmp_path):
    tensorize_dense(llvm_dot(name), 4, 4)
    with pytest.raises(sw.Error, match=said):
        sw.compile(dense(), target=target).export(
            tmp_path / ("net.c" if target == "c" else "net.o")
        )
    assert not list(tmp_path.iterdir())


def test_a_faulty_description_is_refused_where_it_is_written():
    define = extend.intrinsic("llvm.any", ((4,), "float32"))
    with pytest.raises(sw.Error, match=r"describe it as a te\.sum"):
        define(lambda a: te.compute([4], lambda i: a[i]))

    def fmla_by_lane(a):
        return te.compute([4], lambda i: te.sum(4, lambda j: a[j]))

    with pytest.raises(sw.Error, match="built-in intrinsic named fmla_by_lane"):
        define(fmla_by_lane)


@pytest.mark.parametrize("rows", [9, "n"])
@pytest.mark.parametrize("target", ["host", "c"])
def test_a_sum_may_stand_outside_serial_loops(rows, target):
    @extend.schedule("dense")
    def blocked(loops):
        (i, j), (k,) = loops.spatial, loops.reduction
        (i_outer, i_inner), (k_outer, k_inner) = loops.split(i, 4), loops.split(k, 16)
        j_outer, j_inner = loops.split(j, 8)
        loops.reorder(j_outer, k_outer, i_outer, k_inner, i_inner, j_inner)
        loops.parallelise(j_outer)
        loops.unroll(i_inner)
        loops.vectorise(j_inner)

    a, b = random((9, 50)), random((19, 50), seed=1)
    layer = sw.nn.relu(sw.nn.dense(sw.var("a", (rows, 50)), b) + 1.0)
    expected = np.maximum(a @ b.T + 1, 0)
    check(layer, {"a": a}, expected, opt_levels=[2], targets=[target], specialize=False)
