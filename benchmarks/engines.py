"""Each engine as a function from a model, its inputs and a thread count to a call.

A call gives the outputs in the model's order. Peers that would choose a narrower float type on
their own are held to float32.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import stepwell as sw
from stepwell.reports.peers import litert_call, onnxruntime_call

Feeds = dict[str, np.ndarray]
Call = Callable[[], list[np.ndarray]]


def stepwell_call(path: Path, feeds: Feeds, threads: int) -> Call:
    model = sw.compile(path, shapes={name: a.shape for name, a in feeds.items()}, threads=threads)
    return lambda: list(model.run(feeds).values())


def openvino_call(path: Path, feeds: Feeds, threads: int) -> Call:
    sys.modules["openvino.tools.ovc"] = None  # Its converter would report usage when imported.
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: array.shape for name, array in feeds.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,  # Otherwise it may use fewer threads than asked.
        "ENABLE_CPU_PINNING": False,  # Otherwise it pins the thread that all the engines share.
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(feeds, share_inputs=True).values())


def ncnn_call(path: Path, feeds: Feeds, threads: int) -> Call:
    import ncnn

    if any(array.shape[0] != 1 or array.dtype != np.float32 for array in feeds.values()):
        raise ValueError("it takes only float32 inputs, at batch 1")
    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    with tempfile.TemporaryDirectory() as folder:
        _convert_for_ncnn(path, feeds, Path(folder))
        failed = net.load_param(f"{folder}/model.ncnn.param")
        if failed or net.load_model(f"{folder}/model.ncnn.bin"):
            raise ValueError("it cannot load the converted model")

    def call() -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            for i, array in enumerate(feeds.values()):
                extractor.input(f"in{i}", ncnn.Mat(array[0]).clone())
            return [np.array(extractor.extract(name)[1])[None] for name in net.output_names()]

    return call


def _convert_for_ncnn(path: Path, feeds: Feeds, folder: Path) -> None:
    package = find_spec("pnnx")  # Only its program is run. Importing it would need PyTorch.
    if package is None:
        raise ValueError("its converter is missing: pip install --no-deps pnnx")
    (folder / "model.onnx").symlink_to(path.resolve())
    shapes = ",".join(str(list(array.shape)).replace(" ", "") for array in feeds.values())
    command = [
        Path(package.origin).with_name("pnnx"),
        "model.onnx",
        f"inputshape={shapes}",
        "fp16=0",
    ]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


ENGINES = {
    "Stepwell": stepwell_call,
    "onnxruntime": partial(onnxruntime_call, is_exact=True),
    "LiteRT": litert_call,
    "OpenVINO": openvino_call,
    "ncnn": ncnn_call,
}
