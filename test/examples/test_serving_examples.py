"""The examples for the demo, for text and for Dask, on models small enough to test offline."""

import subprocess
import sys
from pathlib import Path
from runpy import run_path

import numpy as np

import stepwell as sw
from checking import assert_same, onnxruntime_results, random
from onnx_models import parse

EXAMPLES = Path(__file__).parents[2] / "examples"
ENCODER = """g (int64[b, n] input_ids, int64[b, n] attention_mask, int64[b, n] token_type_ids)
    => (float[b, n, 8] states) {
  ids = Add(input_ids, token_type_ids)
  x = Gather(table, ids)
  keys = Transpose<perm = [0, 2, 1]>(x)
  scores = MatMul(x, keys)
  mask = Cast<to = 9>(attention_mask)
  masked = Where(mask, scores, never)
  attention = Softmax(masked)
  states = MatMul(attention, x)
}"""


def test_the_demos_network_is_resnet_18():
    example = run_path(EXAMPLES / "resnet.py")
    network = example["resnet18"](example["seeded_weights"](), size=32)
    trained = [t for t in network.graph.initializer if "running" not in t.name]
    assert sum(np.prod(tensor.dims) for tensor in trained) == 11_689_512  # As torchvision states.
    feeds = {"image": random((1, 3, 32, 32))}
    assert_same(sw.compile(network).run(feeds), onnxruntime_results(network, feeds), 1e-3, 1e-7)


def test_text_of_any_length_is_served_by_one_compile():
    encoder = parse(ENCODER, table=random((50, 8)), never=np.float32(-1e9))
    embedder = run_path(EXAMPLES / "serve_text.py")["Embedder"](encoder, longest=8)

    def unpadded(tokens):
        ids = np.array([tokens])
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return onnxruntime_results(encoder, feeds)["states"][0].sum(axis=0)

    for pieces in ([[]], [[5, 6]], [[5, 6, 7]], [range(10, 16), range(20, 26), [30]]):
        total = sum(unpadded([1, *piece, 2]) for piece in pieces)
        vector = embedder.embed([1, *(token for piece in pieces for token in piece), 2])
        np.testing.assert_allclose(vector, total / np.linalg.norm(total), atol=1e-5)


def test_scoring_on_a_local_cluster(tmp_path):
    command = [sys.executable, EXAMPLES / "score_on_dask.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert "They match NumPy" in done.stdout, done.stderr
