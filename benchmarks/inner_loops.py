"""What share of a convolution's inner loop is its arithmetic, for each target and kind of layer.

    python benchmarks/inner_loops.py [TARGET...] [--mca llvm-mca]

It reads assembly, so it needs no such machine. With `--mca`, LLVM's model of the core also gives
the loop's cycles for each of those instructions.
"""

import argparse
import re
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

import stepwell as sw
from stepwell import targets

ARM_TARGETS = ("aarch64", "rasp4b64", "rasp5", "neoverse-v1", "armv7", "rasp4b")
FLOAT = r"fmla\s+v|v(fma|mla)\.f32\s+q|vfmadd\d+ps"
INTEGER = r"(s|us|su)dot|smlal|vmlal|vpdp|pmaddwd|paddd"
BITS = r"v?(cnt|and|eor|bic|add|uadalp|padal)\S*\s+[vq]\d|vp(and|xor|shufb|addb|opcnt)"
STACK = re.compile(r"\bsp\b|\(%rsp\)")
# LLVM has no model of a generic core, nor of the Cortex-A72 in 32-bit code.
MODELS = {"aarch64": "cortex-a53", "armv7": "cortex-a57", "rasp4b": "cortex-a57"}
LAYOUTS = {"data_layout": "NHWC", "kernel_layout": "HWIO"}


def in_floats(channels: int, side: int, kernel: int = 3, groups: int = 1) -> sw.graph.Value:
    shape = kernel, kernel, channels // groups, channels
    weight = np.random.default_rng(0).random(shape, np.float32)
    image = sw.var("image", (1, side, side, channels))
    return sw.nn.relu(sw.nn.conv2d(image, weight, padding=kernel // 2, groups=groups, **LAYOUTS))


def in_int8(channels: int, side: int) -> sw.graph.Value:
    weight = np.random.default_rng(0).integers(-127, 128, (3, 3, channels, channels), np.int8)
    image = sw.var("image", (1, side, side, channels), "uint8")
    return sw.nn.conv2d(image, weight, padding=1, out_dtype="int32", **LAYOUTS)


def in_bits(channels: int, side: int) -> sw.graph.Value:
    weight = np.random.default_rng(0).integers(0, 2, (3, 3, channels, channels), np.uint8)
    image = sw.var("image", (1, side, side, channels), "int16")
    return sw.nn.bitserial_conv2d(image, weight, padding=1, **LAYOUTS)


# Each with the instructions that are its arithmetic.
LAYERS: dict[str, tuple[Callable[[], sw.graph.Value], str]] = {
    "3x3, 64 at 56": (partial(in_floats, 64, 56), FLOAT),
    "3x3, 128 at 28": (partial(in_floats, 128, 28), FLOAT),
    "3x3, 256 at 14": (partial(in_floats, 256, 14), FLOAT),
    "3x3, 512 at 7": (partial(in_floats, 512, 7), FLOAT),
    "1x1, 256 at 56": (partial(in_floats, 256, 56, kernel=1), FLOAT),
    "int8": (partial(in_int8, 128, 28), INTEGER),
    "depthwise": (partial(in_floats, 128, 28, groups=128), FLOAT),
    "bit-serial": (partial(in_bits, 256, 14), BITS),
}


@dataclass(frozen=True)
class InnerLoop:
    lines: list[str]
    arithmetic: list[str]

    @property
    def spills(self) -> int:
        return sum(bool(STACK.search(line)) for line in self.lines)


def inner_loops(assembly: str, arithmetic: str) -> Iterator[InnerLoop]:
    """Each block that ends by branching to its own start."""
    for label, block in re.findall(r"^(\.LBB\w+):.*\n((?:\t.*\n)+)", assembly, re.MULTILINE):
        lines = [line for line in block.splitlines() if not line.startswith("\t.")]
        if ends := [number for number, line in enumerate(lines) if line.endswith(label)]:
            body = lines[: ends[0] + 1]
            yield InnerLoop(body, [line for line in body if re.search(arithmetic, line)])


def cycles(lines: list[str], name: str, mca: str) -> float:
    target = targets.lookup(name)
    features = ",".join(f"+{feature}" for feature in target.features)
    machine = [f"-mtriple={target.triple}", f"-mcpu={MODELS.get(name, target.cpu)}"]
    command, text = [mca, *machine, f"-mattr={features}"], "\n".join(lines)
    report = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    total, turns = (re.findall(rf"{key}:\s+(\d+)", report)[0] for key in ("Cycles", "Iterations"))
    return int(total) / int(turns)


def cell(loop: InnerLoop, target: str, mca: str | None) -> str:
    share = f"{len(loop.arithmetic) / len(loop.lines):.0%}"
    if mca is None:
        return share
    return f"{share}, {cycles(loop.lines, target, mca) / len(loop.arithmetic):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=ARM_TARGETS)
    parser.add_argument("--mca", metavar="PROGRAM")
    arguments = parser.parse_args()
    print(f"| Target | {' | '.join(LAYERS)} | Spills |\n|---|{'---:|' * (len(LAYERS) + 1)}")
    for target in arguments.targets:
        loops = []
        for layer, arithmetic in LAYERS.values():
            assembly = sw.compile(layer(), target=target, opt_level=2).ir("asm")
            loops.append(max(inner_loops(assembly, arithmetic), key=lambda x: len(x.arithmetic)))
        cells = " | ".join(cell(loop, target, arguments.mca) for loop in loops)
        print(f"| `{target}` | {cells} | {sum(loop.spills for loop in loops)} |", flush=True)


if __name__ == "__main__":
    main()
