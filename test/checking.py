"""The one way to test that a model computes the right thing.

check(sw.nn.relu(x), {"x": data}, np.maximum(data, 0))
check(model_proto, feeds)                              # against onnxruntime
check(y, feeds, expected, targets=["host", "rasp5"])   # under qemu
"""

import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest
from this_system import C_COMPILER

import stepwell as sw
from stepwell import targets as all_targets

OPT_LEVELS = (0, 1, 2, 3)
_CROSS_COMPILERS = {
    "x86_64": "x86_64-linux-gnu-gcc",
    "aarch64": "aarch64-linux-gnu-gcc",
    "arm": "arm-linux-gnueabihf-gcc",
}


def check(
    model,
    feeds,
    expected=None,
    *,
    opt_levels=OPT_LEVELS,
    targets=("host",),
    rtol=1e-5,
    atol=1e-5,
    **options,
):
    """The evaluator, and the code for each target at each level, must all give `expected`.

    `expected` is an array, a list of them or a dict by name; by default, what onnxruntime gives.
    Types and shapes must be equal, and so must integers. `options` go to `sw.compile`.
    """
    if expected is None:
        expected = onnxruntime_results(model, feeds)
    bound = {**feeds, **options.get("params", {})}
    reference = sw.evaluate(model, bound, outputs=options.get("outputs"))
    assert_same(reference, expected, rtol, atol, "the evaluator")
    for target in targets:
        skip_unless_runnable(target)
        for level in opt_levels:
            copies = {name: np.array(array) for name, array in feeds.items()}
            results = sw.compile(model, target=target, opt_level=level, **options).run(copies)
            assert_same(results, expected, rtol, atol, f"{target} at opt_level {level}")
            for name, array in feeds.items():
                np.testing.assert_array_equal(copies[name], array, f"input {name} was changed")


def assert_same(results, expected, rtol=1e-5, atol=1e-5, who="the model"):
    if not isinstance(expected, Mapping):
        listed = expected if isinstance(expected, list | tuple) else [expected]
        expected = dict(zip(results, listed, strict=True))
    assert set(results) == set(expected)
    for name, got in results.items():
        right, message = np.asarray(expected[name]), f"{who}, output {name}"
        assert (got.dtype, got.shape) == (right.dtype, right.shape), message
        if right.dtype.kind == "f":
            np.testing.assert_allclose(got, right, rtol, atol, err_msg=message)
        else:
            np.testing.assert_array_equal(got, right, message)


def onnxruntime_session(model):
    """With no graph rewrites, and with integer sums that do not saturate."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    given = model if isinstance(model, str | Path | bytes) else model.SerializeToString()
    return ort.InferenceSession(given, options, providers=["CPUExecutionProvider"])


def onnxruntime_results(model, feeds):
    session = onnxruntime_session(model)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(feeds)), strict=True))


def missing_tools(target):
    """The programs that this machine lacks to run a target's code."""
    if target.architecture == "c":
        tools = [C_COMPILER]
    elif target.is_microcontroller:
        tools = ["qemu-system-arm", "arm-none-eabi-gcc"]
    elif all_targets.runs_on_host(target):
        tools = []
    else:
        tools = [f"qemu-{target.architecture}", _CROSS_COMPILERS[target.architecture]]
    return [tool for tool in tools if not shutil.which(tool)]


def skip_unless_runnable(name):
    """Skip the test, saying why, if this machine lacks the tools to run a target's code."""
    target = all_targets.lookup(name)
    if missing := missing_tools(target):
        pytest.skip(f"target {target.name} needs {' and '.join(missing)}")


def random(shape, dtype="float32", seed=0):
    """Seeded values: normal for floats, and over the whole range for integers."""
    generator = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return generator.standard_normal(shape).astype(dtype)
    if np.dtype(dtype).kind == "b":
        return generator.integers(0, 2, shape).astype(bool)
    return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
