"""Classify a photograph with a compiled ResNet-18, and time it beside onnxruntime.

usage: demo.py [IMAGE]
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from resnet import Weights, resnet18, seeded_weights, stored_weights
from skimage import data

import stepwell as sw
from stepwell.reports.peers import onnxruntime_call
from stepwell.runtime import default_threads
from stepwell.runtime.latency import cpu_name, latencies

# As the weights expect: the middle 95% of the picture, normalised by ImageNet's statistics.
SIZE, CROP = 224, 0.95
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def pixels(path: str | None) -> np.ndarray:
    try:
        photograph = Image.open(Path(path).expanduser()) if path else Image.fromarray(data.cat())
        upright = ImageOps.exif_transpose(photograph).convert("RGB")
    except OSError as error:
        sys.exit(f"cannot read the image {path}: {error}")
    square = ImageOps.fit(upright, (SIZE, SIZE), Image.Resampling.BICUBIC, bleed=(1 - CROP) / 2)
    normalised = (np.asarray(square) / 255 - MEAN) / DEVIATION
    return np.ascontiguousarray(normalised.transpose(2, 0, 1)[None], np.float32)


def download() -> tuple[Weights, dict[str, str] | None]:
    """The trained weights and their labels; or, with no network, seeded weights and none."""
    try:
        trained = stored_weights(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    except Exception as error:  # The client's errors have no common base.
        print(f"Hugging Face cannot be reached ({type(error).__name__}). Timing seeded weights.")
        return seeded_weights(), None
    return trained, json.loads(config.read_bytes())["id2label"]


def main(path: str | None = None) -> None:
    feeds = {"image": pixels(path)}
    weights, labels = download()
    network = resnet18(weights, SIZE).SerializeToString()

    print("Compiling ResNet-18...", end=" ", flush=True)
    start = time.perf_counter()
    model = sw.compile(network)
    print(f"{time.perf_counter() - start:.1f} s\n")

    (probabilities,) = model(**feeds)
    if labels:
        print(f"{path or 'A photograph of a cat, from scikit-image'}:")
        for index in np.argsort(-probabilities)[:5]:
            print(f"  {probabilities[index]:6.1%}  {labels[str(index)]}")

    threads = default_threads()
    peer = onnxruntime_call(network, feeds, threads)
    np.testing.assert_allclose(probabilities, peer()[0][0], rtol=1e-2, atol=1e-5)
    ours, theirs = latencies([lambda: model.run(feeds), peer])
    print(f"\n{cpu_name()}, {threads} threads. The two results agree.")
    print(f"  stepwell     {ours * 1e3:7.2f} ms  ({theirs / ours:.2f}x as fast)")
    print(f"  onnxruntime  {theirs * 1e3:7.2f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:2])
