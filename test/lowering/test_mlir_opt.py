"""MLIR's own verifier accepts the affine and llvm stages, as they are printed."""

import shutil
import subprocess

import numpy as np
import pytest

import stepwell as sw
from checking import random
from stepwell.tools import opt

MLIR_OPT = shutil.which("mlir-opt-22")
pytestmark = [
    pytest.mark.skipif(MLIR_OPT is None, reason="needs mlir-opt-22, from Debian's mlir-22-tools"),
    pytest.mark.host_only,
]
IMAGE = sw.var("x", (1, 32, 14, 14))
PRUNED = random((64, 32, 3, 3)) * (random((64, 32, 3, 3), seed=1) > 1.5)
CODES = sw.var("codes", (1, 8, 8, 32), "uint8")
BITS = random((3, 3, 32, 16), "uint8") % 2
NHWC = {"data_layout": "NHWC", "kernel_layout": "HWIO"}

# Each layer, and a word of its loop stage which shows that it took the route that it stands for.
LAYERS = {
    "convolution": (
        sw.nn.conv2d(IMAGE, random((32, 32, 3, 3)), strides=2, padding=1),
        "conv (",
    ),
    "winograd": (sw.nn.conv2d(IMAGE, random((64, 32, 3, 3)), padding=1), "winograd"),
    "pool": (sw.nn.max_pool2d(IMAGE, 3, strides=2, padding=1), "max_pool"),
    "bit-serial": (sw.nn.bitserial_conv2d(CODES, BITS, padding=1, **NHWC), "bit-serial"),
    "sparse": (sw.nn.conv2d(IMAGE, PRUNED.astype(np.float32), padding=1), "sparse"),
    "gather": (sw.take(IMAGE, sw.var("at", [5], "int32"), axis=1) > 0, "loop.index"),
}


def mlir_opt(text, *flags):
    command = [MLIR_OPT, "--allow-unregistered-dialect", *flags]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[:2000]
    return done.stdout


@pytest.mark.parametrize("target", ["icelake-server", "rasp4b"])
@pytest.mark.parametrize("name", LAYERS)
def test_both_stages_verify(name, target):
    layer, word = LAYERS[name]
    model = sw.compile(layer, target=target)
    assert word in model.ir("loop")
    text = model.ir("affine")
    assert "affine.for" in text
    assert not [dialect for dialect in ("affine", "scf", "memref") if f'"{dialect}.' in text]
    # Only a pass that knows the loops, maps, loads and stores can take them all away.
    assert "affine." not in mlir_opt(text, "--lower-affine")
    mlir_opt(model.ir("llvm"))


@pytest.mark.parametrize("stage", ["affine", "llvm"])
@pytest.mark.parametrize("flags", [[], ["--print-op-generic"]])
def test_text_that_was_read_and_printed_again_verifies(stage, flags, tmp_path, capsys):
    sw.compile(LAYERS["sparse"][0], target="rasp5").save(path := tmp_path / "layer.mlir", stage)
    assert opt.main([str(path), *flags]) == 0
    mlir_opt(capsys.readouterr().out)
