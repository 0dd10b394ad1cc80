"""What a call takes and refuses, from a compiled model and from a loaded library."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from this_system import LIBRARY

import stepwell as sw
from checking import assert_same, random, skip_unless_runnable
from onnx_models import pair, parse

A, B = random((2, 3)), random((2, 3), seed=1)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    skip_unless_runnable("c")  # A library is linked by the C compiler.
    path = tmp_path_factory.mktemp("library") / LIBRARY
    sw.compile(pair("2, 3")).export(path)
    return path


@pytest.fixture(scope="module", params=["compiled", "loaded"])
def model(request):
    if request.param == "loaded":
        return sw.load(request.getfixturevalue("library"))
    return sw.compile(pair("2, 3"))


class OnlyDLPack:
    def __dlpack__(self, **options):
        return A.__dlpack__(**options)

    def __dlpack_device__(self):
        return A.__dlpack_device__()


def unaligned(array):
    copy = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), 1)
    copy[...] = array
    return copy


@pytest.mark.parametrize(
    "a",
    [
        A.tolist(),
        A.astype(np.float64),
        A.astype(">f4"),
        np.asfortranarray(A),
        np.repeat(A, 2, axis=1)[:, ::2],
        A[::-1].copy()[::-1],
        np.frombuffer(A.tobytes(), A.dtype).reshape(A.shape),
        unaligned(A),
        memoryview(A),
        OnlyDLPack(),
    ],
    ids=lambda a: type(a).__name__,
)
def test_any_array_of_the_right_kind(model, a):
    assert_same(model.run({"b": B, "a": a}), [A + B, A - B], 0, 0)


def test_by_position_or_by_name(model):
    for results in (model(A, B), model(A, b=B), model(b=B, a=A)):
        assert isinstance(results, tuple)
        np.testing.assert_array_equal(results, [A + B, A - B])
    assert not np.shares_memory(model(A, B)[0], model(A, B)[0])


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda m: m(A), '"b" is missing'),
        (lambda m: m(A, B, B), "3 arrays"),
        (lambda m: m(A, a=A), "both by position"),
        (lambda m: m(a=A, c=B), 'no input "c"'),
        (lambda m: m.run([A, B]), "must be a dict"),
        (lambda m: m({"a": A}, B), "model.run"),
        (lambda m: m(A.T, B), '"a" must be 2x3, but is 3x2'),
        (lambda m: m(A, B.astype(np.uint8)), '"b" must be float32.*uint8'),
        (lambda m: m(A, B.astype(complex)), "complex"),
        (lambda m: m(A, None), '"b"'),
        (lambda m: m(A, [[1.0], [1.0, 2.0]]), '"b" cannot be read'),
        (lambda m: m(A, np.full((2, 3), 1e300)), "do not fit"),
    ],
)
def test_wrong_calls(model, call, says):
    with pytest.raises(sw.Error, match=says):
        call(model)


def test_integers_convert_only_when_they_fit():
    model = sw.compile(pair("2", "int32"))
    assert_same(
        model.run({"a": [1, -2], "b": np.uint64([3, 4])}), list(np.int32([[4, 2], [-2, -6]]))
    )
    for wrong, says in (([2**31, 0], "do not fit"), ([1.0, 2.0], "float64"), ([True] * 2, "bool")):
        with pytest.raises(sw.Error, match=says):
            model(wrong, [0, 0])


def test_scalars_and_an_input_named_self():
    result = sw.compile(parse("g (float self) => (float y) { y = Neg(self) }"))(self=2.0)
    assert (result.shape, result) == ((), -2)


def test_a_misplaced_axis_gets_advice():
    model = sw.compile(sw.nn.relu(sw.var("image", (1, 3, 4, 5))), opt_level=0)
    for shape, says in (((1, 4, 5, 3), "channels first"), ((3, 4, 5), "batch axis")):
        with pytest.raises(sw.Error, match=says):
            model(random(shape))


def test_out_is_written_in_place(model):
    gap = np.empty_like(A)
    results = model.run({"a": A, "b": B}, out={"gap": gap})
    assert results["gap"] is gap
    assert_same(results, [A + B, A - B])


def test_wrong_out(model):
    a, block = A.copy(), np.zeros((3, 3), np.float32)
    for out, says in [
        ({"gap": a}, 'overlaps input "a"'),
        ({"total": block[:2], "gap": block[1:]}, "overlaps output"),
        ({"gap": np.empty((3, 2), np.float32).T}, "strided"),
        ({"gap": unaligned(A)}, "unaligned"),
        ({"gap": np.frombuffer(bytes(24), np.float32).reshape(2, 3)}, "read-only"),
        ({"gap": np.empty((2, 3))}, "must be float32 2x3"),
        ({"gap": np.empty((2, 3), ">f4")}, "must be float32 2x3"),
        ({"gap": block}, "but is float32 3x3"),
        ({"gap": A.tolist()}, "NumPy array"),
        ({"sum": block[:2]}, 'no output "sum"'),
    ]:
        with pytest.raises(sw.Error, match=says):
            model.run({"a": a, "b": B}, out=out)
    np.testing.assert_array_equal(a, A)


def test_it_pickles(model):
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.inputs, copy.outputs) == (model.inputs, model.outputs)
    assert_same(copy.run({"a": A, "b": B}), [A + B, A - B])


def test_a_library_needs_numpy_alone(library, tmp_path):
    np.savez(tmp_path / "in.npz", a=A, b=B)
    script = f"""if True:
        import sys
        sys.modules.update(xdsl=None, llvmlite=None, onnx=None, google=None)
        import stepwell
        from stepwell.tools.cli import main
        assert stepwell.load({str(library)!r}).outputs[1].name == "gap"
        sys.exit(main(["run", {str(library)!r}, "-i", "in.npz", "-o", "out.npz"]))"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
    with np.load(tmp_path / "out.npz") as results:
        assert_same(results, [A + B, A - B])
    with pytest.raises(sw.Error, match="no graph"):
        sw.load(library).ir("graph")
