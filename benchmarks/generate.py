"""Print a language model's tokens a second, and the share of the memory's bandwidth that is.

MODEL.onnx has `past_key_values.*` inputs and `present.*` outputs. The engines take turns, and a
figure is the best round's. llama.cpp is timed by its own `llama-bench`, on a GGUF file.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

import stepwell as sw
from stepwell.runtime.latency import cpu_name, latencies

Step = Callable[[dict[str, np.ndarray]], object]
Speeds = tuple[float, float]  # Tokens a second in the prompt, and after it.
NEW_TOKENS = 48
# Far more than any cache holds.
SWEPT_BYTES = 1 << 30


def bandwidth(threads: int) -> float:
    """Bytes a second, for the quickest of a few ways to add up a large array."""
    ones, seconds = np.ones(SWEPT_BYTES // 4, np.float32), []
    for streams in 1, 2, 4, 8:
        x = sw.var("x", (64, streams, ones.size // 64 // streams))
        summed = sw.sum(sum(x[:, n] for n in range(streams)), axis=1)
        model, array = sw.compile(summed, threads=threads), ones.reshape(x.shape)
        seconds += latencies([lambda model=model, array=array: model(array)], 3, 0.3)
    return SWEPT_BYTES / min(seconds)


def speeds(step: Step, names: list[str], prompt: int) -> Speeds:
    tokens, seconds = np.random.default_rng(0).integers(1000, size=(1, prompt + NEW_TOKENS)), []
    for start, end in [(0, prompt), *((n, n + 1) for n in range(prompt, prompt + NEW_TOKENS))]:
        feeds = {"input_ids": tokens[:, start:end], "position_ids": np.arange(start, end)[None]}
        feeds["attention_mask"] = np.ones((1, end), np.int64)
        began = time.perf_counter()
        step({name: feeds[name] for name in names})
        seconds.append(time.perf_counter() - began)
    return prompt / seconds[0], 1 / statistics.median(seconds[1:])


def peer_stream(session: onnxruntime.InferenceSession, first: dict[str, np.ndarray]) -> Step:
    past, wanted = dict(first), [name.replace("past_key_values", "present") for name in first]

    def step(feeds: dict[str, np.ndarray]) -> None:
        past.update(zip(first, session.run([*wanted, "logits"], feeds | past), strict=False))

    return step


def llama_speeds(gguf: Path, threads: int, prompt: int) -> Speeds:
    def best(*options: object) -> float:
        command = ["llama-bench", "-m", gguf, "-t", threads, "-r", 1, "-o", "json", *options]
        printed = subprocess.run([*map(str, command)], check=True, capture_output=True).stdout
        return max(run["avg_ts"] for run in json.loads(printed))

    either = "-fa", "0,1"
    return best("-p", prompt, "-n", 0, *either), best(
        "-p", 0, "-n", NEW_TOKENS, "-d", prompt, *either
    )


def measure(arguments: argparse.Namespace, threads: int) -> None:
    carry = {"present.*": "past_key_values.*"}
    model = sw.compile(arguments.model, threads=threads, carry=carry, specialize=False)
    pasts = [spec for spec in model.inputs if spec.name in model.carry.values()]
    empty = {p.name: np.zeros((1, p.shape[1], 0, arguments.head_size), p.dtype) for p in pasts}
    names = [spec.name for spec in model.inputs if spec.name not in empty]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    peer = onnxruntime.InferenceSession(arguments.model, options)
    engines: list[Callable[[int], Speeds]] = [
        lambda prompt: speeds(model.stream(empty).run, names, prompt),
        lambda prompt: speeds(peer_stream(peer, empty), names, prompt),
    ]
    if arguments.gguf:
        engines.append(lambda prompt: llama_speeds(arguments.gguf, threads, prompt))
    limit = bandwidth(threads)
    model.export(library := arguments.folder / "net.so")
    a_position = sum(past.itemsize * past.shape[1] * past.shape[3] for past in empty.values())
    for prompt in arguments.prompts:
        rounds = []
        for engine in engines * arguments.rounds:
            time.sleep(0.2)  # Until the last engine's threads have stopped spinning.
            rounds.append(engine(prompt))
        reading, writing = np.reshape(rounds, (-1, len(engines), 2)).max(axis=0).T
        moved = library.stat().st_size + a_position * (prompt + NEW_TOKENS // 2)
        cells = [threads, prompt, *(f"{speed:.0f}" for speed in (*reading, *writing))]
        cells.append(f"{writing[0] * moved / limit:.0%} of {limit / 1e9:.0f} GB/s")
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--head-size", type=int, default=64)
    parser.add_argument("--gguf", type=Path, help="the same weights, for llama-bench on the PATH")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--prompts", type=int, nargs="+", default=[64, 768])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    peers = ["onnxruntime", *["llama.cpp"] * bool(arguments.gguf)]
    columns = [
        "Threads",
        "Prompt",
        "Stepwell reads",
        *peers,
        "Stepwell writes",
        *peers,
        "Bandwidth",
    ]
    print(f"{cpu_name()}\n\n| {' | '.join(columns)} |\n{'|--:' * len(columns)}|")
    with tempfile.TemporaryDirectory() as folder:
        arguments.folder = Path(folder)
        for threads in arguments.threads:
            measure(arguments, threads)


if __name__ == "__main__":
    main()
