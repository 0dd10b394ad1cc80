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
# Channels, pixels a side, and the kernel's size: layers of a ResNet.
LAYERS = ((64, 56, 3), (128, 28, 3), (256, 14, 3), (512, 7, 3), (256, 56, 1))
MULTIPLY_ADD = re.compile(r"fmla\s+v|v(fma|mla)\.f32\s+q|vfmadd\d+ps")
STACK = re.compile(r"\[sp\b|\(%rsp\)")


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
            counts = (
                sum(bool(kind.search(line)) for line in body) for kind in (MULTIPLY_ADD, STACK)
            )
            yield InnerLoop(len(body), *counts)


def main_loop(target: str, channels: int, pixels: int, kernel: int) -> InnerLoop:
    image = sw.var("image", (1, pixels, pixels, channels))
    weight = np.random.default_rng(0).random((kernel, kernel, channels, channels), np.float32)
    layouts = {"data_layout": "NHWC", "kernel_layout": "HWIO"}
    layer = sw.nn.relu(sw.nn.conv2d(image, sw.const(weight), padding=kernel // 2, **layouts))
    assembly = sw.compile(layer, target=target, opt_level=2).ir("asm")
    return max(inner_loops(assembly), key=lambda loop: loop.multiply_adds)


def main() -> None:
    names = [f"{kernel}x{kernel}, {channels} at {pixels}" for channels, pixels, kernel in LAYERS]
    print(f"| Target | {' | '.join(names)} | Spills |\n|---|{'---:|' * (len(names) + 1)}")
    for target in sys.argv[1:] or ARM_TARGETS:
        loops = [main_loop(target, *layer) for layer in LAYERS]
        shares = " | ".join(f"{loop.share:.0%}" for loop in loops)
        print(f"| `{target}` | {shares} | {sum(loop.spills for loop in loops)} |", flush=True)


if __name__ == "__main__":
    main()
