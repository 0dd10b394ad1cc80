"""One layer of each kind becomes machine code for every level, and is run where it can be."""

from functools import cache

import numpy as np
import pytest
from every_level import LEVELS

import stepwell as sw
from checking import assert_same, random, skip_unless_runnable
from stepwell import targets
from stepwell.dialects.graph.contractions import conv
from stepwell.dialects.graph.winograd import winograd_conv, winograd_weight
from stepwell.passes.plan_memory import PlanMemory

FEEDS = {
    "x": random((1, 12, 6, 7)),
    "codes": random((1, 12, 4, 5), "uint8"),
    "row": random((2, 512)),
}
# qemu has neither AVX-512 nor VNNI.
EMULATED = [
    name
    for name, level in LEVELS.items()
    if targets.runs_on_host(level) or level.features.isdisjoint({"avx512f", "avxvnni"})
]


@cache
def layers():
    x, codes, row = (sw.var(name, array.shape, array.dtype) for name, array in FEEDS.items())
    signs = np.sign(random((21, 512)))
    pruned = random((16, 512), seed=1) * (random((16, 512), seed=2) > 1.7)
    return [
        sw.nn.relu(conv(x, random((20, 12, 3, 3)), pads=[1] * 4, strides=[2, 2])),
        conv(x, random((12, 1, 3, 3)), groups=12),
        conv(x, random((34, 6, 1, 2)), groups=2),
        winograd_conv(x, winograd_weight(random((9, 12, 3, 3)), tile=2)),
        sw.nn.max_pool2d(x, 3, 2),
        sw.nn.softmax(sw.tanh(row.astype("float16")).astype("float32")),
        sw.nn.dense(row, pruned),
        sw.nn.dense(sw.where(row >= 0, sw.const(1.0), sw.const(-1.0)), signs),
        conv(codes, random((20, 12, 1, 1), "int8"), out_dtype="int32"),
        conv(codes, random((12, 4, 3, 3), "int8"), groups=3, out_dtype="int32"),
        conv(codes, random((12, 1, 3, 3), "int8"), groups=12, out_dtype="int32"),
        codes // (codes | 1),
    ]


@pytest.mark.host_only
@pytest.mark.parametrize("name", LEVELS)
def test_each_kind_of_layer(name):
    model = sw.compile(layers(), target=LEVELS[name])
    if name in EMULATED:
        skip_unless_runnable(LEVELS[name])
        assert_same(model.run(FEEDS), sw.evaluate(layers(), FEEDS), rtol=1e-3, atol=1e-4)
    else:
        assert "vpdpbusd" in model.ir("asm") or name == "x86-64-v4"


def test_a_fault_of_another_level_fails_a_test_on_this_host(monkeypatch):
    plan_memory = PlanMemory.apply

    def refuse_others(self, context, module):
        if targets.of_module(module).name != "host":
            raise sw.Error("refused")
        plan_memory(self, context, module)

    monkeypatch.setattr(PlanMemory, "apply", refuse_others)
    with pytest.raises(sw.Error, match="refused"):
        sw.compile(layers()[0])
