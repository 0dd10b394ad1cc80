"""A small file that asks for too much is refused before the work is done."""

import tracemalloc

import numpy as np
import pytest
from onnx_graphs import ints, parse, single

import stepwell as sw
from stepwell import limits

IMAGE = np.ones((1, 1, 2, 2), np.float32)
WIDE = np.ones((1, 1 << 12, 2, 2), np.float32)
FAR = 1 << 23  # A table of this length could be allocated, and would show.
POOL = {"kernel_shape": [2, 2], "pads": [0, 0, 0, FAR]}


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        *((op, [WIDE], POOL) for op in ("AveragePool", "LpPool", "MaxPool")),
        *(
            ("Pad", [WIDE, ints(0, 0, 0, 0, 0, 0, 0, FAR)], {"mode": mode})
            for mode in ("constant", "edge", "reflect", "wrap")
        ),
        ("MaxPool", [IMAGE], {"kernel_shape": [FAR, FAR], "pads": [0, 0, FAR, FAR]}),
        ("DFT", [WIDE, np.array(FAR)], {"axis": 2}),
        ("DFT", [WIDE, np.array(FAR)], {"axis": 2, "inverse": 1, "onesided": 1}),
        ("Resize", [WIDE, None, None, ints(1, 1 << 12, 2, FAR)], {}),
    ],
)
def test_a_tensor_past_the_limit(op, operands, attributes):
    model, feeds = single(op, 19, *operands, **attributes)
    tracemalloc.start()
    try:
        with pytest.raises(sw.Error, match=f"{op}.*64 GiB"):
            sw.evaluate(model, feeds)
        assert tracemalloc.get_traced_memory()[1] < FAR
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("length", "body"),
    [
        (10**9, "s = SplitToSequence(x) y = SequenceAt(s, zero)"),
        (150_000, "s = SplitToSequence<keepdims=0>(x) y = SequenceAt(s, zero)"),
        (10**8, "n = Size(x) s = Range(zero, n, one) y = Reshape(x, s)"),
    ],
)
def test_a_list_past_the_limit(length, body):
    stored = "int64 zero = {0}, int64 one = {1}"
    with pytest.raises(sw.Error, match="the limit is 200,000"):
        sw.compile(parse(f"g (float[{length}] x) => (float[?] y) <{stored}> {{ {body} }}"))


def test_ops_are_counted_as_they_are_made(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 6)
    text = "g (float[2] x) => (float[2] y) { a = Softsign(x) b = Mish(a) y = Softsign(b) }"
    with pytest.raises(sw.Error, match=r'node "b" \(Mish\).*the limit is 6'):
        sw.compile(parse(text))
