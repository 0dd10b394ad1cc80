"""What share of a float convolution's inner loop is vector multiply-adds, for each target.

    python benchmarks/inner_loops.py [TARGET...]

It reads assembly, so it needs no such machine, and it says nothing about time.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import stepwell as sw

ARM_TARGETS = ("aarch64", "rasp4b64", "rasp5", "neoverse-v1", "armv7", "rasp4b")
MULTIPLY_ADD = re.compile(r"fmla\s+v|v(fma|mla)\.f32\s+q|vfmadd\d+ps")
STACK = re.compile(r"\[sp\b|\(%rsp\)")


@dataclass(frozen=True)
class Layer:
    channels: int
    pixels: int  # Along one side.
    kernel: int = 3


RESNET_LAYERS = (
    Layer(channels=64, pixels=56),
    Layer(channels=128, pixels=28),
    Layer(channels=256, pixels=14),
    Layer(channels=512, pixels=7),
    Layer(channels=256, pixels=56, kernel=1),
)


@dataclass(frozen=True)
class InnerLoop:
    instructions: int
    multiply_adds: int
    spills: int

    @property
    def share(self) -> float:
        return self.multiply_adds / self.instructions


def inner_loops(assembly: str) -> Iterator[InnerLoop]:
    """Each block that ends by branching to its own start."""
    for label, block in re.findall(r"^(\.LBB\w+):.*\n((?:\t.*\n)+)", assembly, re.MULTILINE):
        lines = [line for line in block.splitlines() if not line.startswith("\t.")]
        ends = [number for number, line in enumerate(lines) if line.endswith(label)]
        if ends:
            body = lines[: ends[0] + 1]
            multiply_adds = sum(bool(MULTIPLY_ADD.search(line)) for line in body)
            spills = sum(bool(STACK.search(line)) for line in body)
            yield InnerLoop(len(body), multiply_adds, spills)


def main_loop(target: str, channels: int, pixels: int, kernel: int) -> InnerLoop:
    image = sw.var("image", (1, pixels, pixels, channels))
    weight = np.random.default_rng(0).random((kernel, kernel, channels, channels), np.float32)
    layouts = {"data_layout": "NHWC", "kernel_layout": "HWIO"}
    layer = sw.nn.relu(sw.nn.conv2d(image, sw.const(weight), padding=kernel // 2, **layouts))
    assembly = sw.compile(layer, target=target, opt_level=2).ir("asm")
    return max(inner_loops(assembly), key=lambda loop: loop.multiply_adds)


def main() -> None:
    names = [f"{x.kernel}x{x.kernel}, {x.channels} at {x.pixels}" for x in RESNET_LAYERS]
    print(f"| Target | {' | '.join(names)} | Spills |\n|---|{'---:|' * (len(names) + 1)}")
    for target in sys.argv[1:] or ARM_TARGETS:
        loops = [main_loop(target, x.channels, x.pixels, x.kernel) for x in RESNET_LAYERS]
        shares = " | ".join(f"{loop.share:.0%}" for loop in loops)
        print(f"| `{target}` | {shares} | {sum(loop.spills for loop in loops)} |", flush=True)


if __name__ == "__main__":
    main()
