"""Which float32 tensors hold the same numbers in every engine, whatever the order of its sums."""

from dataclasses import dataclass

import numpy as np

# float32 holds 2**24 steps. The rest is room for a compiler that regroups a sum or its zero points.
_MOST_STEPS = 2**22

# These give elements of their first operand, or zeros.
MOVING = {
    *("Identity", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Expand", "Tile"),
    *("Slice", "Split", "Gather", "Pad", "DepthToSpace", "SpaceToDepth", "Im2Col", "Cast"),
    *("MaxPool", "GlobalMaxPool", "ReduceMax", "Relu", "Abs", "Neg", "Shape", "ArgMax"),
}
CHOOSING = {"Concat", "Max", "Min", "Where", "Clip"}
# A last bit of the first operand can move these by a whole step. All rise with that operand.
STEPPING = {"QuantizeLinear", "Round", "Floor", "Sign", "Greater", "GreaterOrEqual"}


@dataclass(frozen=True)
class Grid:
    """Whole multiples of `step`, which is a power of two, no further from 0 than `bound`."""

    step: float
    bound: float

    @staticmethod
    def of(array):
        numbers = np.float64(array[array != 0])
        if not numbers.size:
            return Grid(1.0, 0.0)
        fractions, exponents = np.frexp(numbers)
        digits = np.int64(np.ldexp(fractions, 53))
        step = np.ldexp(np.float64(digits & -digits), exponents - 53).min()
        return Grid(float(step), float(np.abs(numbers).max()))

    @property
    def is_exact(self):
        return self.bound <= self.step * _MOST_STEPS

    def holds(self, other):
        return self.step <= other.step and self.bound >= other.bound


def joined(grids):
    return Grid(min(grid.step for grid in grids), max(grid.bound for grid in grids))


def of_result(op, operands, attributes):
    """The grid of an op's result, or None if engines may round it differently."""
    grids = [operand.grid for operand in operands if operand is not None]
    if op in MOVING or (op == "Resize" and attributes["mode"] == "nearest"):
        return grids[0]
    if None in grids:
        return None
    first, last = grids[0], grids[-1]
    if op == "Clip":
        return Grid(joined(grids).step, max(grids[1].bound, last.bound))
    if op in CHOOSING:
        return joined(grids)
    if op in ("Add", "Sub"):
        found = Grid(joined(grids).step, first.bound + last.bound)
    elif op == "Mul":
        found = Grid(first.step * last.step, first.bound * last.bound)
    elif op == "DequantizeLinear":
        found = Grid(grids[1].step, first.bound * grids[1].bound)
    elif op in ("Conv", "ConvTranspose", "MatMul", "Gemm"):
        found = _of_layer(op, operands, attributes)
    else:
        return None
    return found if found.is_exact else None


def _of_layer(op, operands, attributes):
    data, weight, *bias = operands
    if op == "MatMul" and not weight.is_constant:
        reach = weight.grid.bound * max(array.shape[-1] for array in data.arrays)
    else:
        outputs = 0 if op == "Conv" or attributes.get("transB") else 1
        sizes = np.abs(np.moveaxis(weight.arrays[0], outputs, 0))
        reach = float(sizes.reshape(len(sizes), -1).sum(axis=1).max())
    sums = Grid(data.grid.step * weight.grid.step, data.grid.bound * reach)
    terms = [sums, *(each.grid for each in bias)]
    return Grid(joined(terms).step, sum(term.bound for term in terms))
