"""Branches, loops, sequences and shapes from data, against onnxruntime, from one compile each."""

import numpy as np
import onnx
import onnxruntime
import pytest

import stepwell as sw
from checking import assert_same, random

pytestmark = pytest.mark.host_only
onnxruntime.set_default_logger_severity(4)
CONSTANTS = {
    **{name: np.int64(n) for n, name in enumerate(["zero", "one", "two", "three"])},
    **{f"at{n}": np.int64([n]) for n in range(3)},
    "back": np.int64(-1),
    "yes": np.True_,
    "nought": np.float32(0),
    "half": np.float32(0.5),
}


def model_of(inputs, outputs, body, opset=18):
    """Results need no types here. Any node may read `CONSTANTS`."""
    header = f'<ir_version: 9, opset_import: ["" : {opset}]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")
    tensors = (onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in CONSTANTS.items())
    model.graph.initializer.extend(tensors)
    return model


def agrees(model, *calls, compiles=True):
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    compiled = sw.compile(model, specialize=False) if compiles else None
    for call in calls:
        feeds = {own.name: np.asarray(a) for own, a in zip(peer.get_inputs(), call, strict=True)}
        expected, where = peer.run(None, feeds), f"for {call}"
        assert_same(sw.evaluate(model, feeds), expected, 1e-5, 1e-5, f"evaluated {where}")
        if compiled is not None:
            assert_same(compiled.run(feeds), expected, 1e-5, 1e-5, f"compiled {where}")
    return compiled


def matrices(*shapes):
    return [(random(shape, seed=seed),) for seed, shape in enumerate(shapes)]


def test_nonzero_and_compress_take_empty_and_full_masks():
    body = """m = Greater(x, nought) i = NonZero(m) row = Gather(m, zero)
        c = Compress<axis=1>(x, row) again = NonZero(m) t = Transpose(again) g = GatherND(x, t)"""
    ones = np.ones((2, 3), "float32")
    agrees(model_of("float[n, k] x", "i, c, g", body), *matrices((4, 9), (1, 0)), [ones], [-ones])


@pytest.mark.parametrize("attributes", ["<sorted=1>", "<sorted=0, axis=1>"])
def test_unique(attributes):
    model = model_of("int64[2, n] x", "a, b, c, d", f"a, b, c, d = Unique{attributes}(x)")
    generator = np.random.default_rng(0)
    agrees(model, *([generator.integers(-2, 2, (2, count))] for count in (1, 30)))
    assert [a.size for a in sw.evaluate(model, {"x": np.zeros((2, 0), int)}).values()] == [0] * 4


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_by_batch_and_class_breaks_ties_for_the_earlier_box(centred):
    inputs = "float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most, float[1] least"
    body = f"y = NonMaxSuppression<center_point_box={centred}>(boxes, scores, most, half, least)"
    generator = np.random.default_rng(1)

    def call(batches, classes, count, most, least):
        boxes = generator.integers(0, 5, (batches, count, 4)).astype("float32")
        scores = generator.integers(0, 6, (batches, classes, count)).astype("float32")
        return boxes, scores, [most], np.float32([least])

    calls = (2, 3, 20, 99, 0), (1, 2, 30, 3, -1), (1, 1, 5, 9, 9), (1, 1, 0, 9, 0), (1, 2, 4, 0, 0)
    agrees(model_of(inputs, "y", body), *(call(*each) for each in calls))


def test_slices_and_pads_whose_bounds_are_data():
    inputs = "float[n, 3] x, int64[1] s, int64[1] e, int64[1] step, int64[4] p"
    body = "a = Slice(x, s, e, at0) b = Slice(x, s, e, at0, step) c = Pad(x, p)"
    x, far = random((7, 3)), 2**63 - 1
    bounds = (1, 5, 2), (-3, far, 1), (5, -far, -2), (9, 2, 3), (-99, 99, -1), (99, -99, -3)
    pads = [1, 0, 2, 1], [-2, 1, 0, -3], [0, 0, 0, 0]
    calls = [(x, [s], [e], [step], pads[n % 3]) for n, (s, e, step) in enumerate(bounds)]
    agrees(model_of(inputs, "a, b, c", body), *calls)


def test_shapes_and_counts_that_are_data():
    inputs = "float[2, 6] x, int64[3] s, int64[2] r, int64[1] k, float f"
    body = """a = Reshape(x, s) b = Tile(x, r) c = ConstantOfShape(r) v, i = TopK(x, k)
        d = Expand(f, r) e = Range(half, f, half) h = OneHot(r, three, r)"""
    x = random((2, 6))
    calls = (
        [x, [0, -1, 2], [2, 1], [3], np.float32(2.2)],
        [x, [3, 4, 1], [0, 2], [0], np.float32(0)],
    )
    agrees(model_of(inputs, "a, b, c, v, i, d, e, h", body), *calls)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resizing_by_scales_sizes_and_regions_from_data(mode):
    inputs = "float[1, 1, 4, 5] x, float[2] s, int64[2] n, float[4] roi"
    body = f"""a = Resize<mode="{mode}", axes=[2, 3]>(x, , s)
        b = Resize<mode="{mode}", axes=[2, 3], keep_aspect_ratio_policy="not_larger">(x, , , n)
        c = Resize<mode="{mode}", axes=[2, 3],
            coordinate_transformation_mode="tf_crop_and_resize">(x, roi, , n)"""
    x, roi = random((1, 1, 4, 5)), np.float32([0.1, 0.2, 0.93, 1.3])
    calls = (x, np.float32([1.7, 0.6]), [8, 15], roi), (x, np.float32([1, 3]), [3, 7], roi)
    agrees(model_of(inputs, "a, b, c", body), *calls)


def test_pooling_any_number_of_regions():
    body = """a = MaxRoiPool<pooled_shape=[2, 3], spatial_scale=0.5>(x, r)
        corners = Slice(r, at1, five, at1) first = Gather<axis=1>(r, zero)
        images = Cast<to=7>(first)
        b = RoiAlign<output_height=2, output_width=2, sampling_ratio=2>(x, corners, images)"""
    model = model_of("float[2, 3, h, w] x, float[n, 5] r, int64[1] five", "a, b", body)
    regions = np.float32([[0, 1, 3, 9, 7], [1, -5, 2, 3, 40], [1, 30, 30, 31, 31], [0, 5, 5, 5, 5]])
    agrees(model, *((random((2, 3, 6, 7)), regions[:count], [5]) for count in (4, 0)))


@pytest.mark.parametrize("count", [-1, 2**36, 2**62])
def test_an_extent_that_is_negative_or_too_large_names_its_node(count):
    model = model_of("int64[2] s", "y", "[fill] y = ConstantOfShape(s)")
    compiled = sw.compile(model, specialize=False)
    for run in compiled.run, lambda feeds: sw.evaluate(model, feeds):
        with pytest.raises(sw.Error, match=r"fill \(ConstantOfShape\).*(extent|limit)"):
            run({"s": np.int64([count, 3])})
    assert compiled([2, 3]).shape == (2, 3)


def test_no_kernel_relies_on_a_check_that_waits_for_another_extent():
    body = """a = ConstantOfShape(p) b = ConstantOfShape(q) both = Concat<axis=0>(a, b)
        four = Shape(x) z = Reshape(both, four) part = Slice(x, at0, p) y = NonZero(part)"""
    model = model_of("float[4] x, int64[1] p, int64[1] q", "y, z", body)
    compiled = agrees(model, (random((4,)), [3], [1]))
    with pytest.raises(sw.Error, match="Reshape"):
        compiled(random((4,)), [10**7], [2])


def test_conditions_on_a_counter_are_computed_in_int64():
    body = """huge = Constant<value_int=100000000000>() large = Constant<value_int=1103515245>()
        a, b = Loop(n, yes) <body = b (int64 i, bool c) => (c, u, v) {
            j = Add(i, one) q = Div(huge, j) above = Greater(q, large)
            m = Mul(i, large) r = Mod(m, three) hashed = Less(r, one)
            u = If(above) <then_branch = t () => (o) { o = Neg(i) },
                           else_branch = e () => (o) { o = Abs(i) }>
            v = If(hashed) <then_branch = t () => (o) { o = Neg(i) },
                            else_branch = e () => (o) { o = Abs(i) }> }>"""
    agrees(model_of("int64 n", "a, b", body), [120])


def test_a_branch_demands_nothing_unless_it_is_taken():
    body = """n = Size(x) some = Greater(n, two)
        y, z = If(some) <
            then_branch = t () => (a, b) { a = Gather(x, two) b = Slice(x, at1, at2) },
            else_branch = e () => (a, b) { a = Identity(half) b = Neg(x) }>"""
    agrees(model_of("float[n] x", "y, z", body), *matrices((5,), (0,), (2,)))


def test_branches_of_different_ranks_pin_what_chooses_them():
    body = """n = Size(x) single = Equal(n, one)
        y = If(single) <then_branch = t () => (a) { a = Squeeze(x, at0) },
                        else_branch = e () => (a) { a = Neg(x) }>"""
    model = sw.compile(model_of("float[n] x", "y", body))
    assert (model([1.0]).shape, model([1.0, 2.0]).shape, [*model.pinned]) == ((), (2,), ["n"])


def test_sizes_that_break_what_a_branch_assumes_get_code_of_their_own():
    body = """y = If(go) <then_branch = t () => (a) { a = Add(x, z) },
                          else_branch = e () => (a) { a = Neg(x) }>"""
    model = sw.compile(model_of("float[n] x, float[n] z, bool go", "y", body))
    assert model([1.0, 2], [3.0, 4], True).tolist() == [4, 6]
    assert model([1.0, 2], [3.0], True).tolist() == [4, 5]
    with pytest.raises(sw.Error, match=r"Add"):
        model([1.0, 2], [3.0, 4, 5], True)


def test_an_imported_model_takes_other_ops_before_and_after_it():
    body = "m = Greater(x, nought) c = Compress(x, m) n = Shape(c) y = Tile(c, n)"
    x = sw.var("x", (4,))
    model = sw.compile(sw.from_onnx(model_of("float[4] x", "y", body), inputs={"x": -x}) + 1)
    assert model([-1.0, 5, -2, 0]).tolist() == [2, 3, 2, 3]


def test_a_number_from_an_input_is_compiled_in_where_no_extent_will_do():
    body = "w = ConstantOfShape<value=float[1] {2}>(s) y = Conv(x, w)"
    model = sw.compile(model_of("float[1, 1, 5] x, int64[3] s", "y", body))
    assert model(np.ones((1, 1, 5)), [1, 1, 3]).tolist() == [[[6, 6, 6]]]
    assert [*model.pinned] == ["s"]


def test_nested_loops_whose_values_change_shape_and_swap_places():
    body = """a, b, rows = Loop(n, yes, x, at1) <
          body = outer (int64 i, bool c, float[m] p, int64[1] q) => (c2, p2, q2, row) {
            u, v = Loop(i, yes, p, x) <body = inner (int64 j, bool d, float[k] s, float[l] t) =>
              (d2, s2, t2) { d2 = Less(j, one) s2 = Concat<axis=0>(t, s) t2 = Identity(s) }>
            big = Greater(u, nought) kept = Compress(u, big) p2 = Concat<axis=0>(v, kept)
            q2 = Add(q, i) row = ReduceSum(p2) c2 = Identity(c)
        }>"""
    calls = ((random((3,)), n) for n in (1, 4))
    agrees(model_of("float[3] x, int64 n", "a, b, rows", body), *calls)


def test_a_loop_of_no_trips_gives_its_first_values_and_no_rows():
    body = """y, rows = Loop(n, go, x) <body = b (int64 i, bool c, float[2] s) => (c, t, t2) {
        t = Add(s, s) t2 = Neg(t) }>"""
    model = sw.compile(model_of("float[2] x, int64 n, bool go", "y, rows", body), specialize=False)
    for trips, goes, rows in (0, True, 0), (-4, True, 0), (5, False, 0), (3, True, 3):
        y, stacked = model([1.0, 3.0], trips, goes)
        np.testing.assert_array_equal(y, np.float32([1, 3]) * 2**rows)
        np.testing.assert_array_equal(stacked, -np.outer(2 << np.arange(rows), [1, 3]))


def test_scan_along_any_axis_in_either_direction():
    body = """s, a, b = Scan(first, x, x) <num_scan_inputs=2, scan_input_axes=[1, -1],
        scan_input_directions=[0, 1], scan_output_axes=[1, 0], scan_output_directions=[1, 0],
        body = b (float[2] t, float[2] u, float[2] v) => (t2, p, q) {
            w = Mul(u, v) t2 = Add(t, w) p = Neg(t2) q = Sub(t2, u) }>"""
    calls = ((random((2,)), random((2, count), seed=1)) for count in (1, 6))
    agrees(model_of("float[2] first, float[2, n] x", "s, a, b", body), *calls)


def test_a_sequence_that_a_loop_fills_with_tensors_of_many_lengths():
    body = """none = SequenceEmpty()
        all = Loop(n, yes, none) <body = b (int64 i, bool c, seq(float[2, k]) s) => (c, s2) {
            j = Add(i, at1) part = Slice(x, at0, j, at1) s2 = SequenceInsert(s, part) }>
        joined = ConcatFromSequence<axis=1>(all) length = SequenceLength(all)
        last = SequenceAt(all, back) more = SequenceInsert(all, x, one)
        fewer = SequenceErase(more, zero) rest = ConcatFromSequence<axis=-1>(fewer)"""
    calls = ((random((2, 4)), n) for n in (1, 6))
    agrees(model_of("float[2, 4] x, int64 n", "joined, length, last, rest", body), *calls)


def test_a_loop_over_the_rows_of_a_sequence_with_a_branch_that_adds_to_another():
    body = """rows = SplitToSequence<keepdims=0>(x) n = SequenceLength(rows)
        start = SequenceAt(rows, zero) first = SequenceConstruct(start)
        all = Loop(n, yes, first) <body = b (int64 i, bool c, seq(float[3]) s) => (c, s2) {
            row = SequenceAt(rows, i) total = ReduceSum<keepdims=0>(row) up = Greater(total, nought)
            s2 = If(up) <then_branch = t () => (a) { a = SequenceInsert(s, row) },
                         else_branch = e () => (a) { a = Identity(s) }> }>
        y = ConcatFromSequence<axis=1, new_axis=1>(all)
        doubled = SequenceMap(all) <body = m (float[3] v) => (float[3] w) { w = Add(v, v) }>
        z = ConcatFromSequence<axis=0>(doubled)"""
    agrees(model_of("float[n, 3] x", "y, z", body), *matrices((1, 3), (9, 3)))


def test_a_cache_that_starts_empty_lasts_through_the_loop():
    body = """none = Slice(x, at0, at0, at1)
        y, cache = Loop(n, yes, x, none) <body = b (int64 i, bool c, s, past) => (c, t, all) {
            up = Greater(s, nought) some = Compress<axis=0>(s, both) total = ReduceSum(some)
            all = Concat<axis=1>(past, s) mean = ReduceMean(all, at1) high = Compress(all, flags)
            top = ReduceSum(high) u = Add(mean, top) t = Sub(u, total) }>"""
    inputs = "float[2, 1] x, int64 n, bool[2] both, bool[2] flags"
    agrees(model_of(inputs, "y", body), (random((2, 1)), 5, [True, False], [True, True]))


@pytest.mark.parametrize("axis", [0, 1])
def test_splitting_into_a_number_of_parts_that_only_a_call_decides(axis):
    body = f"""a = SplitToSequence<axis={axis}>(x, lengths) last = SequenceAt(a, back)
        rest = SequenceErase(a, one) joined = ConcatFromSequence<axis={axis}>(rest)
        kept = Compress<axis={axis}>(x, m) b = SplitToSequence<axis={axis}>(kept, two)
        count = SequenceLength(b) odd = SequenceAt(b, back)"""
    model = model_of("float[5, 5] x, int64[k] lengths, bool[5] m", "last, joined, count, odd", body)
    x, mask = random((5, 5)), np.arange(5) != 1
    compiled = agrees(model, (x, [2, 0, 1, 2], mask), (x, [1, 4], mask[::-1] & mask))
    for lengths in [2, 2], [7, -2], [2**63 - 1, 2**63 - 1, 7]:
        with pytest.raises(sw.Error, match=r"SplitToSequence.*do not add up"):
            compiled(x, lengths, mask)


def test_rows_are_repeated_by_counts_as_pytorch_exports_it():
    body = """s = Shape(counts) ones = ConstantOfShape<value=int64[1] {1}>(s) n = Size(counts)
        times = SplitToSequence(counts, ones) rows = SplitToSequence(x, ones) none = SequenceEmpty()
        all = Loop(n, yes, none) <body = b (int64 i, bool c, seq(float[k, 2]) q) => (c, q2) {
            t = SequenceAt(times, i) row = SequenceAt(rows, i) shape = Concat<axis=0>(t, at2)
            copies = Expand(row, shape) q2 = SequenceInsert(q, copies) }>
        y = ConcatFromSequence<axis=0>(all)"""
    calls = (random((3, 2)), [2, 0, 3]), (random((1, 2)), [1])
    agrees(model_of("float[n, 2] x, int64[n] counts", "y", body), *calls)


def test_a_position_among_tensors_of_several_ranks_is_compiled_in():
    body = "s = SequenceConstruct(x, half) y = SequenceAt(s, at)"
    model = sw.compile(model_of("float[2] x, int64 at", "y", body))
    assert [model([1.0, 2], at).tolist() for at in (0, 1)] == [[1, 2], 0.5]


def test_a_scalar_zero_stands_for_a_tensor_that_a_branch_never_sets():
    early = """top = ReduceMax<keepdims=0>(x) done = Greater(top, half)
        result, z = If(done) <then_branch = t () => (a, b) { a = Neg(x) b = Identity(nought) },
                              else_branch = e () => (a, b) { a = Identity(nought) b = Abs(x) }>"""
    late = """y = If(done) <then_branch = t () => (a) { a = Identity(result) },
                            else_branch = e () => (a) { a = Concat<axis=0>(z, x) }>"""
    ones = np.ones((2, 3), "float32")
    agrees(model_of("float[n, 3] x", "y", early + late), [ones], [-ones])
    for output, rest in ("y", "y = Relu(result)"), ("result", ""):
        with pytest.raises(sw.Error, match="an If gave a scalar 0"):
            sw.evaluate(model_of("float[n, 3] x", output, early + rest), {"x": -ones})


def test_an_empty_axis_is_resized_and_has_a_hardmax():
    body = """kept = Compress<axis=0>(x, m) a = Hardmax<axis=0>(kept)
        s = Constant<value=float[2] {2, 1}>() b = Resize<mode="linear">(kept, , s)"""
    calls = ((random((3, 2)), np.arange(3) < count) for count in (0, 2))
    agrees(model_of("float[3, 2] x, bool[3] m", "a, b", body), *calls)


def test_the_phase_of_a_constant_frame_is_a_number_as_vocoders_compute_it():
    body = """z = STFT(x, two, w) re = Gather<axis=3>(z, zero) im = Gather<axis=3>(z, one)
        ratio = Div(im, re) y = Atan(ratio)"""
    model = sw.compile(model_of("float[1, 4, 1] x, float[4] w", "y", body))
    assert np.isfinite(model(np.ones((1, 4, 1)), [0, 0.5, 1, 0.5])).all()


def test_a_short_loop_whose_value_changes_rank_is_unrolled():
    body = """y = Loop(two, yes, x) <body = b (int64 i, bool c, s) => (c, t) {
        t = Unsqueeze(s, at0) }>"""
    assert sw.compile(model_of("float[2] x", "y", body))([1.0, 2.0]).tolist() == [[[1, 2]]]


def test_an_op_that_a_region_cannot_hold_is_refused_at_once():
    body = """some = Greater(x, nought)
        y = If(some) <then_branch = t () => (a) { [odd] a = TfIdfVectorizer(x) },
                      else_branch = e () => (a) { a = Neg(x) }>"""
    with pytest.raises(sw.Error, match=r'TfIdfVectorizer \(1 node, "odd"\)'):
        sw.compile(model_of("float[1, 1] x", "y", body))


def test_float16_passes_through_a_loop():
    body = """y = Loop(three, yes, x) <body = b (int64 i, bool c, float16[2] s) => (c, t) {
        u = Add(s, x) t = Mul(u, s) }>"""
    model = model_of("float16[2] x", "y", body)
    np.testing.assert_array_equal(sw.compile(model)(np.float16([1, -0.5])), [42, 0])


class TestRandomOps:
    @staticmethod
    def drawn(body, inputs="", outputs="y", **feeds):
        return sw.evaluate(model_of(inputs, outputs, body), feeds)

    def test_each_has_its_distribution(self):
        body = """a = RandomNormal<shape=[40000], mean=3.0, scale=2.0>()
            b = RandomUniformLike<low=-1.0, high=3.0, dtype=11>(a) c = Bernoulli<dtype=9>(p)
            d = Multinomial<sample_size=40000>(l) e, kept = Dropout(a, half, yes)"""
        chances, logits = np.full(40000, 0.2, "float32"), np.log(np.float32([[1, 1e-30, 3]]))
        got = self.drawn(
            body, "float[n] p, float[1, 3] l", "a, b, c, d, e, kept", p=chances, l=logits
        )
        assert [got[name].dtype.name for name in "abcd"] == ["float32", "float64", "bool", "int32"]
        a, b, c, d, e, kept = got.values()
        found = a.mean(), a.std(), b.min(), b.max(), c.mean(), kept.mean(), np.corrcoef(a, b)[0, 1]
        np.testing.assert_allclose(found, [3, 2, -1, 3, 0.2, 0.5, 0], atol=0.03)
        np.testing.assert_allclose(np.bincount(d[0]) / d.size, [0.25, 0, 0.75], atol=0.01)
        np.testing.assert_array_equal(e, a * kept * 2)

    def test_a_seed_in_the_file_gives_the_same_calls_from_any_model(self):
        model = model_of(
            "", "y, z", "y = RandomUniform<shape=[9], seed=7.0>() z = RandomUniformLike(y)"
        )
        (y, z), (y_again, z_again) = (sw.compile(model)() for _ in range(2))
        assert np.array_equal(y, y_again)
        assert not np.array_equal(z, z_again)
