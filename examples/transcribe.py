"""Transcribe a WAV file with Whisper-tiny, as Optimum exports it. Needs `stepwell[demo]`.

The decoder is the merged one: its first call takes one branch, which also gives the keys and values
of the sound, and later calls take the other. Sound is cut into pieces of 30 seconds.

usage: transcribe.py SOUND.wav [LANGUAGE]
"""

import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import stepwell as sw

REPOSITORY = "Xenova/whisper-tiny"
RATE, WINDOW, HOP, BANDS, SAMPLES = 16_000, 400, 160, 80, 480_000
LAYERS = range(4)


def mel_filters() -> np.ndarray:
    """Triangles of unit area on Slaney's scale, which is linear up to 1 kHz, or 15 mels."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, BANDS + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    bins, corners = (
        np.fft.rfftfreq(WINDOW, 1 / RATE),
        zip(edges, edges[1:], edges[2:], strict=False),
    )
    return np.array([np.interp(bins, each, [0, 2 / (each[2] - each[0]), 0]) for each in corners])


def features(sound: np.ndarray) -> np.ndarray:
    """The log-mel spectrogram of up to 30 seconds."""
    whole = np.pad(np.pad(sound, (0, SAMPLES - len(sound))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(whole, WINDOW)[:-1:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    logs = np.log10(np.maximum(mel_filters() @ power.T, 1e-10))
    return np.float32(np.maximum(logs, logs.max() - 8) / 4 + 1)[None]


def names(side: str) -> list[str]:
    return [f"{layer}.{side}.{part}" for layer in LAYERS for part in ("key", "value")]


def decode(
    decoder: sw.Model, heard: np.ndarray, config: Mapping[str, Any], language: str
) -> Iterator[int]:
    """The decoder's own past is carried. That of the sound never changes, and is fed."""
    empty = np.zeros((1, decoder.inputs[2].shape[1], 0, decoder.inputs[2].shape[3]), np.float32)
    stream = decoder.stream(dict.fromkeys(decoder.carry.values(), empty))
    new = [config["decoder_start_token_id"], config["lang_to_id"][f"<|{language}|>"]]
    new += [config["task_to_id"]["transcribe"], config["no_timestamps_token_id"]]
    feeds = {f"past_key_values.{name}": empty for name in names("encoder")}
    feeds |= {"encoder_hidden_states": heard, "use_cache_branch": [False]}
    for step in range(config["max_length"] - len(new)):
        results = stream.run(feeds | {"input_ids": [new]})
        if step == 0:
            feeds |= {f"past_key_values.{n}": results[f"present.{n}"] for n in names("encoder")}
            feeds["use_cache_branch"] = [True]
        logits = results["logits"][0, -1, : config["eos_token_id"] + 1]
        logits[[token for token in config["suppress_tokens"] if token < len(logits)]] = -np.inf
        new = [int(logits.argmax())]
        if new == [config["eos_token_id"]]:
            return
        yield new[0]


def main(path: str, language: str = "en") -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    def fetch(name: str) -> str:
        return hf_hub_download(REPOSITORY, name)

    wave = sw.TensorSpec.of("sound", [None], "float32")
    sound = sw.read_samples(Path(path), [wave], rate=RATE)[0]["sound"]
    tokenizer = Tokenizer.from_file(fetch("tokenizer.json")).compile()
    config = json.loads(Path(fetch("generation_config.json")).read_bytes())
    if f"<|{language}|>" not in config["lang_to_id"]:
        sys.exit(f'Whisper has no language "{language}". Give a code such as en, de or ja.')

    # Both files also give their attention weights, which it would take time to store.
    encoder = sw.compile(fetch("onnx/encoder_model.onnx"), outputs=["last_hidden_state"])
    decoder = sw.compile(
        fetch("onnx/decoder_model_merged.onnx"),
        outputs=["logits", *(f"present.{n}" for n in names("decoder") + names("encoder"))],
        carry={f"present.{n}": f"past_key_values.{n}" for n in names("decoder")},
        specialize=False,
    )
    for start in range(0, len(sound), SAMPLES):
        heard = encoder(features(sound[start : start + SAMPLES]))
        print(tokenizer.decode(list(decode(decoder, heard, config, language))).strip())


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
