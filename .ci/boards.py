"""Runs cases on both Cortex-M targets, under qemu: `boards.py CASE_FOLDER...`.

A folder has a model, inputs.npz, expected.npz and case.json, which gives the tolerances.
"""

import json
import sys
from pathlib import Path

import numpy as np

import stepwell as sw


def arrays(path):
    with np.load(path) as archive:
        return [archive[name] for name in sorted(archive, key=lambda name: (len(name), name))]


def check(folder, target):
    case = json.loads((folder / "case.json").read_text())
    (path,) = (each for each in folder.iterdir() if each.suffix in (".onnx", ".pb", ".tflite"))
    model = sw.compile(path, target=target, outputs=case.get("outputs"))
    inputs, expected = arrays(folder / "inputs.npz"), arrays(folder / "expected.npz")
    if case.get("samples"):
        inputs, expected = ([array[0] for array in side] for side in (inputs, expected))
    names = case.get("inputs") or [spec.name for spec in model.inputs]
    results = model.run(dict(zip(names, inputs, strict=True)))
    for got, wanted in zip(results.values(), expected, strict=True):
        is_float = wanted.dtype.kind == "f"
        rtol, atol = (case["rtol"], case["atol"]) if is_float else (0, case.get("steps", 0))
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(np.float64(got), np.float64(wanted), rtol, atol, strict=True)


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        for target in "cortex-m4", "cortex-m55":
            print(folder.name, target, flush=True)
            check(folder, target)
    print(f"{2 * len(sys.argv[1:])} passed, 0 failed")
