"""A large model's weights are held once, and it still owes nothing to its files."""

import os
import pickle
import subprocess
import sys
import tempfile

import numpy as np
import onnx
import pytest
from this_system import LIBRARY, needs_linux

import stepwell as sw
from checking import check, random
from stepwell.backends import toolchain
from stepwell.runtime import paging

pytestmark = pytest.mark.host_only
IDS = np.array([0, 5, -1])


def write_tied_model(path, kind, depth, words, *, has_side_file=True):
    """One table, which a gather and a product read. Gives the result for `IDS`."""
    bits = random((depth, words)).view(np.uint32)
    table = (bits if kind == "float32" else bits & 0xFFFF0000).view(np.float32)
    stored, code = {
        "float16": (table.astype(np.float16), onnx.TensorProto.FLOAT16),
        "bfloat16": ((bits >> 16).astype(np.uint16), onnx.TensorProto.BFLOAT16),
    }.get(kind, (table, onnx.TensorProto.FLOAT))
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        g (int64[3] ids) => (float[3, ?] y) {
            w = Cast<to=1>(table) t = Transpose(w) x = Gather(t, ids) y = MatMul(x, w)
        }""")
    tensor = onnx.TensorProto(name="table", dims=table.shape, data_type=code)
    tensor.raw_data = stored.tobytes()
    model.graph.initializer.append(tensor)
    onnx.save(model, path, save_as_external_data=has_side_file, location="net.data")
    return table.T[IDS] @ table


MEASURED = """
import re, numpy as np, stepwell as sw
from stepwell.runtime import paging

def peak():
    return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10

paging.HELD_BYTES, paging.SLAB_BYTES = 0, 1 << 20
sw.compile("small/net.onnx", threads=1).export("small.so")
before = peak()
model = sw.compile("net.onnx", threads=1)
np.save("y.npy", model(np.array([0, 5, -1])))
model.export("net.so")
print(peak() - before)
"""


@pytest.mark.parametrize("kind", ["float32 holding bfloat16", "bfloat16"])
@needs_linux("/proc")
def test_a_compile_and_an_export_hold_the_packed_weights_alone(tmp_path, kind):
    (tmp_path / "small").mkdir()
    write_tied_model(tmp_path / "small/net.onnx", kind, 64, 256)
    expected = write_tied_model(tmp_path / "net.onnx", kind, 512, 48 << 10)
    packed = 48 << 20
    settings = os.environ | {"STEPWELL_CACHE_BYTES": str(2**30), "STEPWELL_CACHE_DIR": "cache"}
    growth = subprocess.check_output([sys.executable, "-c", MEASURED], cwd=tmp_path, env=settings)
    assert int(growth) < 1.5 * packed
    assert (tmp_path / "net.so").stat().st_size < 1.05 * packed
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-3)


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(paging, "HELD_BYTES", 0)
    monkeypatch.setattr(paging, "SLAB_BYTES", 50_000)
    monkeypatch.setattr(toolchain, "FAR_BYTES", 0)


@pytest.mark.parametrize(
    ("kind", "has_side_file"), [("float32", False), ("float16", True), ("bfloat16", True)]
)
def test_a_model_outlives_its_files(tmp_path, all_is_large, kind, has_side_file):
    expected = write_tied_model(tmp_path / "net.onnx", kind, 515, 1031, has_side_file=has_side_file)
    model = sw.compile(tmp_path / "net.onnx")
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    model.export(tmp_path / LIBRARY)
    loaded = sw.load(tmp_path / LIBRARY)
    (tmp_path / LIBRARY).write_bytes(b"")
    for each in model, loaded, *pickle.loads(pickle.dumps([model, loaded])):
        np.testing.assert_allclose(each(IDS), expected, atol=1e-3)


def test_without_a_temporary_folder_the_files_are_held_in_memory(
    tmp_path, all_is_large, monkeypatch
):
    expected = write_tied_model(tmp_path / "net.onnx", "float32", 300, 301)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    np.testing.assert_allclose(sw.compile(tmp_path / "net.onnx")(IDS), expected, atol=1e-3)


def test_a_table_is_shared_through_a_reshape(all_is_large):
    table, x = random((8, 25, 90)), random((2, 90), seed=1)
    weight, ids = sw.const(table), sw.var("ids", (3,), "int64")
    results = [weight[ids], sw.nn.dense(sw.var("x", x.shape), sw.reshape(weight, (200, 90)))]
    expected = [table[IDS], x @ table.reshape(200, 90).T]
    check(results, {"ids": IDS, "x": x}, expected, opt_levels=[3])
    assert sw.compile(results).ir("te").count("te.constant") == 1
