"""Latencies of several engines, measured so that they can be compared."""

import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from ..errors import Error
from ..runtime.feeds import Array

# onnxruntime's workers spin for about 60 ms after a call, and would slow whoever comes next.
_PAUSE_SECONDS = 0.15
_LEAST_CALLS = 3


def latencies(
    calls: Sequence[Callable[[], object]], rounds: int = 5, block_seconds: float = 0.3
) -> list[float]:
    """Seconds for each call. They take turns in blocks, and the best block's median counts."""
    medians: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, found in zip(calls, medians, strict=True):
            time.sleep(_PAUSE_SECONDS if len(calls) > 1 else 0)
            call()
            stamps = [time.perf_counter()]
            while len(stamps) <= _LEAST_CALLS or stamps[-1] - stamps[0] < block_seconds:
                call()
                stamps.append(time.perf_counter())
            found.append(statistics.median(end - start for start, end in pairwise(stamps)))
    return [min(found) for found in medians]


def onnxruntime_call(
    model: Path | bytes, feeds: Mapping[str, Array], threads: int, *, is_exact: bool = False
) -> Callable[[], Any]:
    """A function that runs the model in onnxruntime, with its defaults.

    On x86 without VNNI those saturate int8 sums, unless `is_exact`.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError:
        raise Error("onnxruntime is not installed. Run `pip install onnxruntime`.") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    if is_exact:
        options.add_session_config_entry("session.x64quantprecision", "1")
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        session.run(None, feeds)
    except Exception as error:  # Its errors have no common base.
        raise Error(f"onnxruntime cannot run this model: {error}") from None
    return lambda: session.run(None, feeds)


def litert_call(model: Path, feeds: Mapping[str, Array], threads: int) -> Callable[[], Any]:
    """A function that runs the model in LiteRT, with its default kernels: XNNPACK's."""
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:
        raise Error("LiteRT is not installed. Run `pip install ai-edge-litert`.") from None

    def run() -> list[Array]:
        for index, array in inputs.items():
            engine.set_tensor(index, array)
        engine.invoke()
        return [engine.get_tensor(port["index"]) for port in outputs]

    try:
        engine = Interpreter(str(model), num_threads=threads)
        inputs = {port["index"]: feeds[port["name"]] for port in engine.get_input_details()}
        for index, array in inputs.items():
            engine.resize_tensor_input(index, array.shape)
        engine.allocate_tensors()
        outputs = engine.get_output_details()
        run()
    except (ValueError, RuntimeError, KeyError) as error:
        raise Error(f"LiteRT cannot run this model: {error}") from None
    return run


PEERS: dict[str, Callable[..., Callable[[], Any]]] = {
    "onnxruntime": onnxruntime_call,
    "litert": litert_call,
}


def cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2] for line in lines if line.startswith(("model name", "Model"))]
    return names[0].strip() if names else os.uname().machine
