"""The C program that the manual points to."""

import subprocess
from pathlib import Path

import numpy as np
from machines import tool

import stepwell as sw

EXAMPLE = Path(__file__).parents[2] / "examples" / "c" / "classify.c"


def test_it_prints_the_five_best_classes(tmp_path):
    command = [tool("cc"), "-std=c99", "-Wall", "-Wextra", "-Werror", "-DPIXELS=48", "-DCLASSES=10"]
    random = np.random.default_rng(0)
    image, weights = (random.standard_normal((rows, 48), np.float32) for rows in (1, 10))
    scores = sw.nn.dense(sw.var("image", image.shape, "float32"), sw.const(weights))
    sw.compile(scores).export(tmp_path / "net.so")
    image.tofile(tmp_path / "image.f32")
    subprocess.run([*command, "-I.", EXAMPLE, "./net.so"], cwd=tmp_path, check=True)
    said = subprocess.check_output(["./a.out", "image.f32", "2"], cwd=tmp_path, text=True)
    best = [int(line.split()[0]) for line in said.splitlines()]
    assert best == np.argsort(-(weights @ image[0]))[:5].tolist()
