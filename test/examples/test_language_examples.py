"""The examples' own logic, around stand-ins. CI's examples run the trained Whisper."""

from pathlib import Path
from runpy import run_path

import numpy as np

import stepwell as sw

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_generation_feeds_each_token_back_until_an_end():
    """The next token is the sum of all so far, and of their positions, modulo 11."""
    example = run_path(EXAMPLES / "generate_text.py")
    ids, places = (sw.var(name, (1, "new"), "int64") for name in ("input_ids", "position_ids"))
    mask = sw.var("attention_mask", (1, "total"), "int64")
    past = sw.var("past_key_values.0", (1, 1, "held", 1), "int64")
    present = sw.concatenate([past, sw.expand_dims(sw.expand_dims(ids + places, 1), 3)], 2)
    token = sw.sum(present[0, :, :, 0] * mask) % 11
    logits = sw.equal(token, np.arange(11).reshape(1, 1, 11)).astype("float32")
    model = sw.compile({"logits": logits, "present.0": present}, carry=example["CARRY"])

    text = [3, 5]
    while len(text) < 8:
        text.append((sum(text) + sum(range(len(text)))) % 11)
    assert text == [3, 5, 9, 9, 10, 2, 9, 2]
    assert list(example["generate"](model, 1, text[:2], [], 6)) == text[2:]
    assert list(example["generate"](model, 1, text[:2], [2], 6)) == text[2:5]


def test_a_tone_is_loudest_in_its_mel_band():
    """1 kHz is 15 mels, and 8 kHz is 45.25, which 81 steps divide."""
    example = run_path(EXAMPLES / "transcribe.py")
    features = example["features"](np.sin(2 * np.pi * np.arange(16_000) / 16))
    assert (features.shape, features.dtype) == ((1, 80, 3000), np.float32)
    assert features[0, :, 50].argmax() == round(15 / 45.25 * 81) - 1
    np.testing.assert_allclose(features[0, :, 200], features.max() - 2, atol=1e-6)
