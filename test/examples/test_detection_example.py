"""The detection example's library, around a stand-in network. CI's examples run the trained one."""

from functools import partial
from pathlib import Path
from runpy import run_path

import numpy as np
from this_system import LIBRARY

import stepwell as sw
from onnx_models import parse

EXAMPLE = Path(__file__).parents[2] / "examples" / "detect_objects.py"
# The logits of two labels and of "no object" follow the picture's red, green and blue.
NETWORK = """g (float[1, 3, h, w] pixel_values)
    => (float[1, 5, 3] logits, float[1, 5, 4] pred_boxes) {
  colour = ReduceMean<axes = [2, 3], keepdims = 0>(pixel_values)
  logits = Add(priors, colour)
  pred_boxes = Identity(boxes)
}"""
PRIORS = np.float32([[3, 0, 0], [4, 0, 0], [0, 5, 0], [2, 0, 0], [0, 0, 5]])
# The second box suppresses the first, but not the third, whose label is another.
BOXES = np.float32([[5, 5, 4, 4], [5, 5, 4, 5], [5, 5, 4, 5], [9, 1, 4, 4], [2, 8, 1, 1]]) / 10
CORNERS = np.float32([[3, 3, 7, 7], [3, 2.5, 7, 7.5], [3, 2.5, 7, 7.5], [7, 0, 10, 3]]) / 10


def test_one_library_gives_a_row_for_each_object(tmp_path):
    example = run_path(EXAMPLE)
    network = parse(NETWORK, priors=PRIORS[None], boxes=BOXES[None])
    outputs = example["detector"](partial(example["onnx_network"], network))
    sw.compile(outputs).export(tmp_path / LIBRARY)
    detect = sw.load(tmp_path / LIBRARY)

    grey, blue = (120, 120, 120), (0, 0, 255)
    for size, colour, threshold, kept in [
        ((6, 9), grey, 0.5, [2, 1, 3]),
        ((7, 4), grey, 0.9, [2, 1]),
        ((6, 9), blue, 0.9, []),
    ]:
        pixels = np.full((*size, 3), colour, np.uint8)
        boxes, scores, labels = detect(pixels=pixels, threshold=np.float32(threshold))
        odds = np.exp(PRIORS + (np.divide(colour, 255) - example["MEAN"]) / example["DEVIATION"])
        chances = (odds / odds.sum(axis=1, keepdims=True))[kept, :2]
        np.testing.assert_allclose(boxes, CORNERS[kept], atol=1e-6)
        np.testing.assert_allclose(scores, chances.max(axis=1), rtol=1e-5)
        np.testing.assert_array_equal(labels, chances.argmax(axis=1))
