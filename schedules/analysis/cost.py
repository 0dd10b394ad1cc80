"""The cost model: how many cycles a tile, a kernel or a layer should take on a target.

It only has to rank choices, not to predict times. What differs between CPUs is a field of `Target`.
The numbers here describe our own code. They are rough counts of its instructions, adjusted until
the benchmark networks ranked as they ran on x86-64.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...dialects.te.schedule import Loop, Mark
from ...dialects.te.stage import Tensor
from ...runtime.rounding import ceil_div, round_up
from ...runtime.sizes import hint
from ...targets.target import Target
from .integers import Form

# A formula of more instructions than this is bound by its latency, one vector at a time.
LONG_FORMULA = 12
# Enough tasks to share evenly between any usual number of threads.
ENOUGH_TASKS = 48
CACHE_LINE_BYTES = 64


def overlapped(arithmetic: float, memory: float) -> float:
    """The time for both: the shorter is mostly hidden behind the longer."""
    return max(arithmetic, memory) + 0.4 * min(arithmetic, memory)


def even_step(extent: int, most: int, unit: int = 1) -> int:
    """A multiple of `unit`, up to `most`, that cuts the extent into the most even parts."""
    units, most_units = ceil_div(extent, unit), max(most // unit, 1)
    longest = min(most_units, max(units, 1))
    divisor = next(step for step in range(longest, 0, -1) if units % step == 0)
    if 2 * divisor > longest:
        return divisor * unit
    parts = ceil_div(units, most_units)
    return ceil_div(units, parts) * unit


def is_worth_threads(cycles: float, target: Target) -> bool:
    return cycles >= target.least_threaded_cycles


def threaded(loops: Sequence[Loop], counts: Sequence[int]) -> list[Loop]:
    """Mark outer loops, which take `counts` steps, as parallel until there are enough tasks."""
    marked, tasks, seen = list(loops), 1, set[int]()
    for position, (loop, count) in enumerate(zip(loops, counts, strict=True)):
        if tasks >= ENOUGH_TASKS or seen.intersection(loop.axes):
            break
        marked[position] = replace(loop, mark=Mark.PARALLEL)
        tasks *= count
        seen.update(loop.axes)
    return marked


# Tiles: a few rows by a few vectors of accumulators.


def issued(instructions: float, target: Target) -> float:
    """The cycles of vector instructions that do not wait for each other."""
    return instructions / target.pipes


def integers_issued(instructions: float, target: Target) -> float:
    return instructions / (target.integer_pipes if target.vector_bytes < 64 else target.pipes)


def strided_access(stride: int, lanes: int) -> float:
    """The instructions that load or store one vector: whole, by shuffles, or lane by lane."""
    if stride in (0, 1):
        return 1
    return 3 if abs(stride) <= 4 else 1.5 * lanes


def contraction_tile(
    rows: int, vectors: int, steps: float, instructions: float, registers: int, target: Target
) -> float:
    """In each step, an accumulator takes `instructions`, and a vector of weights `registers`."""
    streamed = vectors * registers
    arithmetic = issued(rows * vectors * instructions, target)
    from_cache = streamed * target.vector_bytes / target.l2_bandwidth
    loading = max(issued(rows + streamed, target), from_cache)
    # Accumulators just enough to cover the latency leave no slack for a late load.
    busiest = max(arithmetic, loading, target.latency * 1.2)
    if target.architecture == "aarch64":  # One instruction loads a pair of vectors.
        loading = issued(rows + streamed / 2, target)
    # Loads are not quite free on a shared core, nor on the narrow ones with 16-byte vectors.
    exposed = 0.25 if target.vector_bytes > 16 else 0.7
    step = busiest + exposed * (loading + 2)
    # The epilogue, and a mispredicted exit from the loop.
    return steps * step + 2 * rows * vectors + 12


def dividing(rows: int) -> float:
    """To find where the rows of a tile lie, in lines whose length is open."""
    return 20 + 3 * rows


def with_uneven_rows(cycles: float, target: Target) -> float:
    return cycles * ((100 + target.uneven_percent) / 100)


def bit_tile(
    accumulators: int, loads: int, steps: float, instructions: float, endings: int, target: Target
) -> float:
    """Integer adds have no latency to cover, so a step costs what its instructions do.

    The counters are widened or stored `endings` times.
    """
    step = integers_issued(accumulators * instructions, target) + 0.2 * loads + 0.3
    return steps * step + (2 * accumulators + 8) * endings


# Sparse products.


def _missing(footprint: float, cache: int) -> float:
    """The share of loads, spread evenly over the footprint, that a cache does not hold."""
    return max(1 - 0.75 * cache / footprint, 0)


def sparse_step(
    rows: int, vectors: int, read: int, footprint: int, is_aligned: bool, target: Target
) -> float:
    """An offset, a weight for each row, and their products with `read` bytes of a panel."""
    # A load that crosses a cache line counts twice.
    split = 1 if is_aligned else 1 + target.vector_bytes / CACHE_LINE_BYTES
    loads = issued(vectors * split + rows + 1, target)
    fetched = read if is_aligned else read + 48
    memory = fetched * (
        _missing(footprint, target.l1_bytes) / target.l2_bandwidth
        # Weights and results pass through L2 too.
        + _missing(2 * footprint, target.l2_bytes) / target.shared_bandwidth
    )
    arithmetic = issued(rows * vectors * (1 if target.has_multiply_add else 2), target)
    return overlapped(max(target.latency, loads, arithmetic), memory) + 0.5


def sparse_row(accumulators: int, planes: int) -> float:
    """A mispredicted exit from a row's loop, and the epilogue. Rows of few planes are regular."""
    return (10 if planes <= 4 else 16) + 4 * accumulators


def sparse_weights(size: int, footprint: int, tiles: float, target: Target) -> float:
    """Weights come from memory once, and then again for each tile from wherever they fit."""
    again = _missing(size + footprint, target.l2_bytes) * (tiles - 1)
    return size * (1 / target.memory_bandwidth + again / target.shared_bandwidth)


def sparse_packing(lines: int, vectors: int, is_launched: bool, target: Target) -> float:
    """To copy lines of so many vectors into panels, perhaps in a kernel of its own."""
    return lines * (2 + 2 * vectors) + (target.launch_cycles if is_launched else 0)


def sparse_spill(moved: int, target: Target) -> float:
    """To read and write what L2 does not hold of the input and the result."""
    return moved * _missing(moved, target.l2_bytes) / target.shared_bandwidth


def sparse_matrix_vector(steps: int, vectors: int, rows: float, size: int, target: Target) -> float:
    """With too few pixels for panels: each step waits for the last, and reads `size` bytes."""
    arithmetic = steps * max(target.latency, vectors) + 25 * rows
    return overlapped(arithmetic, steps * size / target.memory_bandwidth)


# Kernels, apart and fused.

# To start a nest of loops.
_NEST_CYCLES = 40
# What a byte of weights costs that is read again: they stream in order, behind prefetches.
_REREAD = 0.5
# A core's share of the last cache, in L2s; and how much slower memory is, with its write-backs.
_SHARED_CACHE = 16
_UNCACHED = 3


@dataclass(frozen=True)
class Cores:
    """A target with some threads. Cycles here are summed over all of them."""

    target: Target
    threads: int

    @property
    def crossing(self) -> int:
        """What a byte costs that another core wrote, beyond one from the shared cache."""
        return 1 if self.threads > 1 else 0

    def missed(self, size: float) -> float:
        """What share of a working set is no longer in L2 when it is read again."""
        return min(max(2 * size / self.target.l2_bytes - 1.2, 0), 1)

    def _far(self, tensor: Tensor) -> float:
        """A tensor's bytes. They count for more if the shared cache cannot hold them."""
        size = hint(tensor.bytes)
        is_huge = tensor.constant is None and size > _SHARED_CACHE * self.target.l2_bytes
        return size * _UNCACHED if is_huge else size

    def _launched(self, cycles: float, arithmetic: float) -> float:
        """A kernel too small to share leaves the other threads idle."""
        if not is_worth_threads(arithmetic, self.target):
            return cycles * self.threads
        return cycles + self.target.launch_cycles * (self.threads - 1)

    def single_stage(self, arithmetic: float, tensors: Sequence[Tensor]) -> float:
        """A kernel of one stage, which reads or writes these tensors."""
        moved = sum(self._far(tensor) for tensor in tensors if tensor.constant is None)
        weights = sum(hint(tensor.bytes) for tensor in tensors if tensor.constant is not None)
        # Between kernels, part of each tensor moves to another core's cache.
        spilled = max(self.missed(moved / self.threads), 0.2) + self.crossing
        memory = moved * spilled / self.target.shared_bandwidth
        memory += weights / self.target.memory_bandwidth
        return self._launched(overlapped(arithmetic, memory), arithmetic)

    def traffic(self, tensor: Tensor, rereads: float) -> float:
        """The bytes that a tensor outside a fused kernel counts for, in the shared cache."""
        extra = self.crossing if tensor.constant is None else 1
        return self._far(tensor) * (1 + _REREAD * rereads + extra)

    def nests(self, count: float, each: float, traffic: float) -> float:
        """One stage of a fused kernel, as `count` nests of loops."""
        return overlapped((each + _NEST_CYCLES) * count, traffic / self.target.shared_bandwidth)

    def fused(self, cycles: float, arithmetic: float, bands: int, restart: float) -> float:
        """Threads wait for the one with the most bands, and each computes an overlap again."""
        if is_worth_threads(arithmetic, self.target):
            cycles *= round_up(bands, self.threads) / bands
            cycles += restart * (self.threads - 1)
        return self._launched(cycles, arithmetic)


# Whole layers, for the graph passes that choose between algorithms.


@dataclass(frozen=True)
class _Transforms:
    """The cycles of Winograd's transforms, for one tile of one vector of channels."""

    input: int
    output: int


_TRANSFORMS_BY_TILE = {
    1: _Transforms(input=0, output=0),
    2: _Transforms(input=45, output=35),
    4: _Transforms(input=190, output=140),
}
# Cycles to move one element between a dense layer's layout and a sparse one's.
TRANSPOSITION = 2.0
# A short sum spends about this many steps' time on storing its accumulators.
_STORING_STEPS = 3


@dataclass(frozen=True)
class Conv3x3:
    """A convolution with no stride, by tiles of 1 (directly), 2 or 4 pixels each way.

    Its weights come from memory once for each run.
    """

    result: Sequence[int]
    channels: int
    target: Target

    def in_floats(self, tile: int) -> float:
        vectors = ceil_div(self.result[1], self.target.lanes(4))
        depth = self.channels if tile == 1 else self.channels + _STORING_STEPS
        return self._cycles(tile, vectors * depth, itemsize=4)

    def in_integers(self, tile: int, forms: Sequence[Form]) -> float:
        """The direct convolution works on bytes. Winograd's operands take two."""
        if tile == 1:
            return self._cycles(1, self.result[1] * self.channels * forms[0].instructions, 1)
        form = next(form for form in forms if form.data == form.weight == "int16")
        depth = self.channels + (_STORING_STEPS + 1) * form.depth
        return self._cycles(tile, self.result[1] * depth * form.instructions, itemsize=2)

    def _cycles(self, tile: int, instructions: float, itemsize: int) -> float:
        """`instructions` are for one position of one tile."""
        (batch, outputs, *pixels), target = self.result, self.target
        tiles = batch * math.prod(ceil_div(extent, tile) for extent in pixels)
        positions = (tile + 2) ** 2
        products = issued(tiles * positions * instructions, target)
        weights = positions * self.channels * outputs * itemsize / target.memory_bandwidth
        transforms = _TRANSFORMS_BY_TILE[tile]
        inward = transforms.input * ceil_div(self.channels, target.lanes(itemsize))
        outward = transforms.output * ceil_div(outputs, target.lanes(4))
        return overlapped(products, weights) + tiles * (inward + outward)


@dataclass(frozen=True)
class Conv1d:
    """A float32 convolution with no stride, whose `result` is (batch, outputs, length)."""

    result: Sequence[int]
    channels: int
    kernel: int
    dilation: int
    target: Target

    def direct(self) -> float:
        batch, _, length = self.result
        return self._products(batch * length, 1, self.kernel * self.channels)

    def by_tiles(self, size: int) -> float:
        """By Winograd's algorithm, with `size` products for each tile."""
        (batch, outputs, length), lanes = self.result, self.target.lanes(4)
        tile = size - self.kernel + 1
        tiles = batch * ceil_div(length, tile * self.dilation) * self.dilation
        inward = (size * size / 3 + 2 * tile) * ceil_div(self.channels, lanes)
        outward = tile * size * ceil_div(outputs, lanes)
        # Each result finds its tile, and has its energy added up across the lanes.
        scalar = 30 * tile
        return self._products(tiles, size, self.channels) + tiles * (inward + outward + scalar)

    def _products(self, rows: int, matrices: int, depth: int) -> float:
        outputs, target = self.result[1], self.target
        vectors = rows * matrices * ceil_div(outputs, target.lanes(4))
        weights = matrices * depth * outputs * 4 / target.memory_bandwidth
        return overlapped(issued(vectors * (depth + _STORING_STEPS), target), weights)


def dense_layer(rows: int, outputs: int, depth: int, is_depthwise: bool, target: Target) -> float:
    """A float32 layer that multiplies by its zeros too."""
    vectors = rows * ceil_div(outputs, target.lanes(4))
    products = issued(vectors * (depth + _STORING_STEPS), target)
    if is_depthwise:
        products *= 2.2  # Each product needs a load of its own. Measured at 3x3 and 5x5, on Zen 3.
    size = 4 * outputs * depth
    bandwidth = target.l2_bandwidth if size <= target.l2_bytes else target.shared_bandwidth
    return overlapped(products, size / bandwidth)


def multiplying_layer(
    rows: int, outputs: int, depth: int, form: Form | None, target: Target
) -> float:
    """A low-bit layer that stays in float32, or takes a form of 8-bit products."""
    instructions, itemsize = (form.instructions, 1) if form else (1 / target.lanes(4), 4)
    products = rows * round_up(outputs, target.lanes(4)) * depth
    streamed = outputs * depth * itemsize / target.shared_bandwidth
    return overlapped(issued(products * instructions, target), streamed)


# Cycles to find a code, to pack one digit of it, and to start the kernels that do so.
_CODING, _PACKING, _STARTING = 0.1, 0.05, 200


def bit_serial_layer(
    instructions: float, weight_bytes: int, codes: int, digits: int, target: Target
) -> float:
    """A low-bit layer on bit planes, with the packing of its input."""
    counting = integers_issued(instructions, target)
    packing = codes * (_CODING + digits * _PACKING) + _STARTING
    return overlapped(counting, weight_bytes / target.shared_bandwidth) + packing
