"""The profile's roofline and trace, and what a compiled model keeps in memory."""

import gc
import json
import tracemalloc
import weakref

import numpy as np
import pytest

import stepwell as sw
from checking import random
from stepwell.driver import build, roofline
from stepwell.driver.options import Options
from stepwell.runtime.summary import Argument, Launch


def test_the_roofline_is_the_greater_of_two_times(monkeypatch):
    monkeypatch.setattr(roofline, "peak_macs", lambda threads, on: 100.0 * threads)
    monkeypatch.setattr(roofline, "peak_bytes", lambda working_set, threads, on: 10.0)
    buffers = Argument("input", 0, 30), Argument("arena", 0, 20), Argument("scratch", 0, 999)
    assert roofline.bounds(Launch("k", buffers, 1, (), "dense (vector)", 800), 2) == (4, 5)


def test_the_roofline_follows_a_launchs_intrinsics_and_not_its_label(monkeypatch):
    monkeypatch.setattr(roofline, "peak_macs", lambda threads, on: 100.0)
    monkeypatch.setattr(roofline, "peak_bytes", lambda working_set, threads, on: 10.0)
    monkeypatch.setattr(roofline, "_lanes", lambda on: 8)

    def bounds(label, *intrinsics):
        return roofline.bounds(Launch("k", (), 1, (), label, 800, intrinsics=intrinsics), 1)

    assert bounds("bit-serial (vpdpbusd256)") == (8, 0)
    assert bounds("mine", "vpdpbusd256") == (2, 0)
    assert bounds("mine", "pshufb_32") is None


def test_a_launch_lists_its_intrinsics():
    x = sw.var("x", (8, 64), "int8")
    y = sw.nn.dense(x, np.ones((32, 64), "int8"), out_dtype="int32")
    executable = build.build_afresh(sw.graph.to_module([x], [("y", y)]), Options())
    (launch,) = [launch for launch in executable.summary.launches if launch.macs]
    assert launch.intrinsics and launch.intrinsics[0] in launch.strategy


def test_a_profile_names_each_limit_and_writes_a_trace(tmp_path):
    x, name = sw.var("x", (64, 256)), 'odd "name"\n\u00e9'
    with sw.graph.source(name):
        product = sw.graph.contractions.matmul(x, sw.const(random((256, 256))))
    model = sw.compile([product, -sw.var("z", (512, 512))], threads=1)
    profile = model.profile({"x": random((64, 256)), "z": random((512, 512))})
    assert [kernel.limit for kernel in profile.kernels if kernel.macs] == ["arithmetic"]
    assert {kernel.limit for kernel in profile.kernels if not kernel.macs} <= {"memory", ""}
    assert "roofline" in str(profile)
    profile.write_trace(tmp_path / "trace.json")
    first, second = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (first["ph"], first["ts"], second["ts"]) == ("X", 0, first["dur"])
    assert first["dur"] + second["dur"] == pytest.approx(profile.seconds * 1e6)
    assert name in first["name"] + second["name"]


def test_a_model_keeps_no_folded_or_packed_copy_of_its_weights():
    """The copy that kernels read is mapped, so it is not among those traced."""
    y, weights = sw.var("x", (1, 1024)), [random((1024, 1024), seed=seed) for seed in range(3)]
    for weight in weights:
        y = sw.nn.relu(sw.nn.dense(y, sw.const(weight) * 2))
    sw.compile(y, opt_level=0)  # For the imports.
    tracemalloc.start()
    try:
        model = sw.compile(y)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < weights[0].nbytes < peak
    assert np.isfinite(model(random((1, 1024)))).all()


def test_one_collection_frees_a_chain_of_stages():
    tensor = sw.te.constant(random(100))
    first = weakref.ref(tensor)
    for _ in range(10):
        tensor = sw.te.compute([100], lambda i, t=tensor: sw.te.sum(100, lambda k: t[i] * t[k]))
    del tensor
    gc.collect()
    assert first() is None
