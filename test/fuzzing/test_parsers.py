"""A quick share of damaged files. Those of TFLite, TensorFlow and PyTorch are with their tests."""

import json
import wave
from pathlib import Path

import numpy as np
import pytest
from damage import survives_damage
from networks.generating import generate
from PIL import Image

import stepwell as sw
from checking import random
from onnx_models import layer

pytestmark = pytest.mark.host_only
SAMPLES = Path(__file__).parents[1] / "samples"
TARGETS = [
    b"llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a72 -mattr=+neon,+dotprod -num-cores=4",
    b"llvm -mcpu skylake-avx512 -link-params -keys=cpu -host='llvm -mcpu=haswell'",
    b'{"kind": "llvm", "mattr": ["+avx2"], "num-cores": 2, "host": {"kind": "llvm"}}',
]


@pytest.mark.parametrize(
    ("kind", "pattern", "trials"),
    [
        ("model", "*.mlir", 50),
        ("weights", "*.weights.npz", 40),
        ("library", "library-*", 60),
        ("tuning-log", "tuning-*.json", 50),
        ("tvm-graph", "tvm-graph-1.json", 200),
        ("tvm-parameters", "*.params", 200),
    ],
)
def test_stored_formats(kind, pattern, trials):
    survives_damage(kind, sorted(SAMPLES.rglob(pattern)), trials)


def test_onnx_files():
    survives_damage("model", [generate(seed).model.SerializeToString() for seed in range(4)], 20)


def test_tvm_targets():
    survives_damage("tvm-target", TARGETS, 200)


def labels(folder):
    texts = {
        "lines.txt": "0 tench\n1 goldfish, Carassius\n2 shark\n",
        "table.csv": 'index,mid,display_name\n0,/m/09x0r,Speech\n1,/m/0ytgt,"Child, speaking"\n',
        "config.json": json.dumps({"id2label": {"0": "no", "1": "yes"}}),
        "pairs.json": json.dumps({"0": ["n01440764", "tench"], "1": ["n01443537", "goldfish"]}),
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    return [folder / name for name in texts]


def test_labels(tmp_path):
    survives_damage("labels", labels(tmp_path), 100)


def samples(folder):
    np.save(folder / "x.npy", random((2, 3, 8, 8)))
    np.savez(folder / "x.npz", x=random((1, 3, 8, 8)))
    for name in "x.png", "x.jpg":
        Image.fromarray(random((9, 12, 3), "uint8")).save(folder / name)
    with wave.open(str(folder / "x.wav"), "wb") as sound:
        sound.setparams((2, 2, 8000, 0, "NONE", ""))
        sound.writeframes(random(300, "int16").tobytes())
    return sorted(folder.glob("x.*"))


def test_samples(tmp_path):
    survives_damage("samples", samples(tmp_path), 100)


def cache_entries(folder, monkeypatch):
    """A model's own entry, and its kernels'."""
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(folder))
    monkeypatch.setenv("STEPWELL_CACHE_BYTES", str(1 << 30))
    monkeypatch.setattr("stepwell.driver.cache.store.WORTH_STORING_SECONDS", 0)
    (folder / "model.onnx").write_bytes(layer().SerializeToString())
    sw.compile(folder / "model.onnx", threads=1)
    return sorted(folder.glob("*.stepwell-*"))


def test_cache_entries(tmp_path, monkeypatch):
    survives_damage("cache", cache_entries(tmp_path, monkeypatch), 10)
