"""Pruned integer layers skip their zeros a word of channels at a time, and stay exact."""

import numpy as np
import pytest
from portable import pretended

import stepwell as sw
from checking import check, random, skip_unless_runnable
from stepwell.dialects.graph.contractions import conv, matmul
from stepwell.dialects.graph.quantisation import centre
from stepwell.dialects.graph.sparse import as_words, sparse_dense

pytestmark = pytest.mark.host_only
IMAGE, ROWS, ZERO = random((1, 64, 9, 13), "uint8"), random((43, 1024), "uint8"), np.uint8(7)


def pruned(shape):
    """The weights span a byte's whole range. 97% of the blocks of four channels are zeros."""
    mask = np.random.default_rng(1).random((shape[0], shape[1] // 4, *shape[2:])) > 0.97
    return random(shape, "int8") * mask.repeat(4, 1)


FILTERS, MATRIX = pruned((96, 64, 3, 3)), pruned((1000, 1024))


def layers(rows=43):
    image, x = sw.var("image", IMAGE.shape, "uint8"), sw.var("x", (rows, 1024), "uint8")
    return [
        conv(centre(image, ZERO), FILTERS, pads=[1] * 4, strides=[1, 2], out_dtype="int32"),
        matmul(centre(x, ZERO), MATRIX.T, out_dtype="int32"),
    ]


def expected():
    padded = np.pad(np.int32(IMAGE) - ZERO, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, :, ::2]
    return np.einsum("ncyxrs,kcrs->nkyx", windows, FILTERS), (np.int32(ROWS) - ZERO) @ MATRIX.T


@pytest.mark.parametrize(
    ("target", "words", "instruction"),
    [
        ("x86-64-v3", "dot_i16", "vpmaddwd"),
        ("cascadelake", "dot_u8", "vpdpbusd"),
        ("rasp5", "dot_i8", "sdot"),
        ("neoverse-v1", "dot_u8", "dot"),
        ("rasp4b", "", "vmla"),
        ("c", "", ""),
    ],
)
def test_each_target_takes_its_own_words(target, words, instruction, monkeypatch):
    model = sw.compile(layers(), target=target)
    graph = model.ir("graph")
    assert graph.count("graph.sparse_") == 2
    assert graph.count(f'words = "{words}"') == 2 * bool(words)
    assert not instruction or instruction in model.ir("asm")
    if target == "cascadelake":
        target = pretended(monkeypatch, 64, "avx512bw", "avx512vnni")
    skip_unless_runnable(target)
    check(layers(), {"image": IMAGE, "x": ROWS}, expected(), opt_levels=[3], targets=[target])


def test_the_rows_may_be_open():
    feeds = {"image": IMAGE, "x": ROWS}
    check(
        layers("n"), feeds, expected(), opt_levels=[3], specialize=False, typical={"x": (64, 1024)}
    )


@pytest.mark.parametrize("words", ["dot_i16", "dot_u8"])
@pytest.mark.parametrize("count", [1, 43])
def test_words_mean_the_same_where_no_instruction_has_them(words, count):
    matrix = as_words(MATRIX, words)
    rows, columns = np.nonzero(matrix)
    starts, x = np.searchsorted(rows, np.arange(1001)), sw.var("x", (count, 1024), "uint8")
    layer = sparse_dense(x, matrix[rows, columns], columns, starts, words=words)
    right = np.int32(ROWS[:count]) @ MATRIX.T
    check(layer, {"x": ROWS[:count]}, right, opt_levels=[0, 2], targets=["host", "c"])
