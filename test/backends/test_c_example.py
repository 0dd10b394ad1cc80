"""The C program that the manual points to."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from machines import OTHER_SYSTEMS, compiler, lines_of

import stepwell as sw
from stepwell.targets import TARGETS

EXAMPLE = Path(__file__).parents[2] / "examples" / "c" / "classify.c"


@pytest.mark.parametrize("target", [pytest.param(TARGETS["rasp4b"], id="linux"), *OTHER_SYSTEMS])
def test_it_prints_the_five_best_classes(tmp_path, target):
    strict = "-std=c99", "-Wall", "-Wextra", "-Werror"
    command = [compiler(target), *strict, "-DPIXELS=48", "-DCLASSES=10", "-I.", "-o", "main.exe"]
    random = np.random.default_rng(0)
    image, weights = (random.standard_normal((rows, 48), np.float32) for rows in (1, 10))
    scores = sw.nn.dense(sw.var("image", image.shape, "float32"), sw.const(weights))
    library = f"./net{target.system.library_suffix}"
    sw.compile(scores, target=target).export(tmp_path / library)
    image.tofile(tmp_path / "image.f32")
    subprocess.run([*command, EXAMPLE, library], cwd=tmp_path, check=True)
    said = lines_of(tmp_path / "main.exe", target, arguments=["image.f32", "2"])
    best = [int(line.split()[0]) for line in said]
    assert best == np.argsort(-(weights @ image[0]))[:5].tolist()
