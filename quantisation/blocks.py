"""The scheme for language models: weights alone, with a scale for each block along the sum.

It writes onnxruntime's `MatMulNBits` and `GatherBlockQuantized`, as published models have them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..runtime.feeds import Array
from ..runtime.rounding import round_up
from .calibration import Moments, Statistics
from .layers import Layer, Site
from .network import Edit, attributes, is_standard
from .rounding import rounded

BLOCK = 32
_DOMAIN = "com.microsoft"
# It lets an engine round each block of the data to int8, and multiply in integers.
_ACCURACY_LEVEL = 4
# A block's largest weight may lie this many steps past the last code, if that serves the others.
_OVERSHOOTS = 0, -0.5, 0.5, 1
_LEAST_TABLE = 1 << 16


def takes(layer: Layer) -> bool:
    return not layer.kernel and layer.depth >= BLOCK


@dataclass(frozen=True, eq=False)
class Blocks:
    """A matrix as signed `codes`, rows x blocks x BLOCK, and `scales`, rows x blocks x 1."""

    codes: Array
    scales: Array
    bits: int

    @staticmethod
    def of(matrix: Array, bits: int, moments: Moments | None = None) -> "Blocks":
        (rows, depth), half = matrix.shape, 2 ** (bits - 1)
        blocks = _in_blocks(matrix)
        scales = _scales(blocks, half, _OVERSHOOTS if bits < 8 else _OVERSHOOTS[:1])
        if moments is None or bits == 8:
            codes = np.rint(blocks / scales).clip(-half, half - 1).astype(np.int8)
            return Blocks(codes, scales, bits)
        steps = np.broadcast_to(scales, blocks.shape).reshape(1, rows, -1)[..., :depth]
        codes = rounded(matrix[None], steps, (-half, half - 1), moments)[0]
        return Blocks(_in_blocks(codes), scales, bits)

    def store(self, edit: Edit, stem: str, *, is_flat: bool = False) -> tuple[str, str]:
        """Without zero points, the middle code stands for 0. A byte's low bits come first."""
        codes, rows = self.codes.view(np.uint8) + np.uint8(2 ** (self.bits - 1)), len(self.codes)
        packed = codes[..., ::2] | codes[..., 1::2] << 4 if self.bits == 4 else codes
        return (
            edit.constant(f"{stem}_codes", packed.reshape(rows, -1) if is_flat else packed),
            edit.constant(f"{stem}_scales", self.scales.reshape(rows, -1)),
        )


def _in_blocks(matrix: Array) -> Array:
    rows, depth = matrix.shape
    return np.pad(matrix, [(0, 0), (0, round_up(depth, BLOCK) - depth)]).reshape(rows, -1, BLOCK)


def _scales(blocks: Array, half: int, overshoots: tuple[float, ...]) -> Array:
    """Their signs send each block's largest weight to the negative end, which has a code more."""
    largest = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=2, keepdims=True), axis=2)
    largest[np.abs(largest) < 1e-30] = 1e-30
    tried = np.stack([largest / np.float32(-half - overshoot) for overshoot in overshoots])
    errors = [
        np.square(np.rint(blocks / scales).clip(-half, half - 1) * scales - blocks).sum(axis=2)
        for scales in tried
    ]
    return np.asarray(np.take_along_axis(tried, np.argmin(errors, axis=0)[None, ..., None], 0)[0])


@dataclass(frozen=True, eq=False)
class BlockPlan:
    site: Site
    blocks: tuple[Blocks, ...]
    range: None = None

    def weights(self) -> Iterator[Array]:
        for layer, own in zip(self.site.layers, self.blocks, strict=True):
            yield layer.stored(
                (own.codes * own.scales).reshape(layer.outputs, -1)[:, : layer.depth]
            )

    def write(self, edit: Edit) -> None:
        for layer, own in zip(self.site.layers, self.blocks, strict=True):
            data, _, *bias = filter(None, edit.network.nodes[layer.index].input)
            product = edit.add(
                layer.index,
                "MatMulNBits",
                [data, *own.store(edit, f"{layer.name}/weight")],
                f"{layer.name}/product",
                domain=_DOMAIN,
                K=layer.depth,
                N=layer.outputs,
                bits=own.bits,
                block_size=BLOCK,
                accuracy_level=_ACCURACY_LEVEL,
            )
            if bias:
                edit.add(layer.index, "Add", [product, *bias], f"{layer.name}/biased")
            _stand_in(edit, layer.index)


def plan(site: Site, bits: int, statistics: Statistics | None = None) -> BlockPlan:
    """Without statistics, each weight takes the nearest code."""
    moments = [statistics.moments(layer) if statistics else None for layer in site.layers]
    pairs = zip(site.layers, moments, strict=True)
    return BlockPlan(site, tuple(Blocks.of(layer.matrices[0], bits, own) for layer, own in pairs))


def write_tables(edit: Edit) -> None:
    """A table of embeddings takes no time, and so gets 8 bits, which cost no accuracy."""
    network, made = edit.network, dict[str, tuple[str, str]]()
    constants = network.constant_names()
    for index, node in enumerate(network.nodes):
        if not is_standard(node, "Gather") or attributes(node).get("axis"):
            continue
        name, indices = node.input
        if name not in made and name in constants:
            table = network.values([name])[name]
            fits = table.ndim == 2 and table.size >= _LEAST_TABLE and table.shape[1] % BLOCK == 0
            if fits and table.dtype == np.float32 and np.isfinite(table).all():
                made[name] = Blocks.of(table, 8).store(edit, name, is_flat=True)
        if name in made:
            (codes, scales), sizes = made[name], {"bits": 8, "block_size": BLOCK}
            operands = codes, indices, scales
            edit.add(index, "GatherBlockQuantized", operands, name, domain=_DOMAIN, **sizes)
            _stand_in(edit, index)


def _stand_in(edit: Edit, index: int) -> None:
    """The first of the new nodes takes the old one's name, and the last its output."""
    old, new = edit.network.nodes[index], edit.replaced[index]
    new[0].name, new[-1].output[0] = old.name, old.output[0]
