"""Other engines, as functions that run a model once."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..errors import Error
from ..runtime.feeds import Array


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
        given = {port["index"]: feeds[port["name"]] for port in engine.get_input_details()}
        # On Windows, NumPy has two kinds of int32, and LiteRT knows only the one of that name.
        inputs = {index: array.view(array.dtype.name) for index, array in given.items()}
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
