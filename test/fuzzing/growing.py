"""A random graph under construction, with the reference value of each of its tensors."""

import math

import numpy as np
from chance import Chance, UnsuitableError

from stepwell import evaluator
from stepwell.dialects import graph
from stepwell.dialects.element import DTYPES, FLOATS
from stepwell.dialects.graph.value import DEFINITIONS

MOST_ELEMENTS = 40_000
_EXTENTS = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 33)
# What an op that may round differently is allowed, relative to the greatest number that it meets.
_ROUNDING = {"float16": 1e-3, "float32": 2e-6, "float64": 1e-13}
_MARGIN = 16


class Growing(Chance):
    """`arrays` holds each value's reference.

    A value that compiled code may round differently also has a `shaken` array, computed with an
    error at each such step. The gap between the two says how far a right result can be off.
    """

    def __init__(self, seed):
        super().__init__(seed)
        self.arrays, self.shaken, self.pool = {}, {}, []

    def extent(self):
        return 0 if self.chance(0.015) else self.one_of(*_EXTENTS)

    def shape(self, rank=None):
        rank = self.one_of(0, 1, 2, 2, 3, 3, 4, 4, 5) if rank is None else rank
        shape = [self.extent() for _ in range(rank)]
        if shape and self.chance(0.1):
            shape[self.between(0, rank - 1)] = self.between(34, 200)
        while math.prod(shape) > MOST_ELEMENTS // 8:
            shape[self.between(0, rank - 1)] = self.between(1, 3)
        return shape

    def dtype(self, among=DTYPES):
        return "float32" if "float32" in among and self.chance(0.6) else self.one_of(*among)

    def data(self, shape, dtype):
        if math.prod(shape) > MOST_ELEMENTS:
            raise UnsuitableError
        if dtype in FLOATS:
            return self.numbers.standard_normal(shape).astype(dtype)
        if dtype == "bool" or self.chance(0.5):
            return self.numbers.integers(-1, 2 if dtype == "bool" else 9, shape).astype(dtype)
        ends = np.iinfo(dtype)
        return self.numbers.integers(ends.min, ends.max, shape, dtype, endpoint=True)

    def input(self, array):
        value = graph.var(f"x{len(self.arrays)}", array.shape, array.dtype)
        self.arrays[value] = np.asarray(array)
        return value

    def constant(self, array):
        value = graph.const(np.asarray(array))
        self.arrays[value] = value.constant.array
        return value

    def leaf(self, array, constant=0.5):
        return self.constant(array) if self.chance(constant) else self.input(array)

    def fresh(self, shape, dtype, constant=0.5):
        return self.leaf(self.data(shape, dtype), constant)

    def operand(self, dtypes=DTYPES, ranks=range(7), exact=False, shape=None):
        """Mostly the latest value that fits, sometimes an earlier one, and else a new input."""
        fitting = [
            value
            for value in self.pool
            if value.dtype in dtypes
            and value.rank in ranks
            and not (exact and value in self.shaken)
        ]
        if fitting:
            return fitting[-1] if self.chance(0.75) else self.one_of(*fitting)
        if shape is None:
            shape = self.shape(None if len(ranks) == 7 else self.one_of(*ranks[:4]))
        array = self.data(shape, self.dtype(dtypes))
        if exact and array.dtype.kind == "f" and array.size and self.chance(0.2):
            array = np.array(array)
            array.flat[self.numbers.integers(0, array.size, 3)] = np.nan, np.inf, -np.inf
        self.pool.append(self.leaf(array, 0.04))
        return self.pool[-1]

    def partner(self, value, dtype=None, exact=False):
        """A value that broadcasts against this one."""
        dtype = dtype or value.dtype
        same = [v for v in self.pool if (v.shape, v.dtype) == (value.shape, dtype)]
        same = [v for v in same if not (exact and v in self.shaken)]
        if same and self.chance(0.6 if len(same) > 1 else 0.1):
            return self.one_of(*same)
        shape = [1 if self.chance(0.4) else e for e in value.shape]
        shape = [
            self.between(1, 5) if e == 1 and self.chance(0.2) else s
            for e, s in zip(value.shape, shape, strict=True)
        ]
        return self.fresh(shape[self.one_of(0, 0, self.between(0, value.rank)) :], dtype)

    def op(self, name, *operands, rounds=False, **attributes):
        return self.results(name, *operands, rounds=rounds, **attributes)[0]

    def results(self, name, *operands, rounds=False, **attributes):
        """Add an op. With `rounds`, its float results need not match to the last bit."""
        definition = DEFINITIONS[name]
        operands = [o if isinstance(o, graph.Value) else self.constant(o) for o in operands]
        with graph.source(name):
            values = definition.results(*operands, **attributes)
        if any(value.size > MOST_ELEMENTS for value in values):
            raise UnsuitableError
        given = [self.arrays[operand] for operand in operands]
        arrays = shaken = evaluator.apply(definition, given, attributes)
        self.arrays.update(zip(values, arrays, strict=True))
        if inherits := any(operand in self.shaken for operand in operands):
            moved = [self.shaken.get(operand, self.arrays[operand]) for operand in operands]
            shaken = evaluator.apply(definition, moved, attributes)
        if inherits or (rounds and values[0].dtype in FLOATS):
            floats = [array for array in (*given, *arrays) if array.dtype.kind == "f"]
            greatest = np.max([np.abs(array).max(initial=0) for array in floats])
            if not greatest < 1e4:
                raise UnsuitableError
            for value, array in zip(values, shaken, strict=True):
                # Errors must add up: two that cancelled would demand the last bit.
                signs, right = self.numbers.choice([-1, 1], array.shape), self.arrays[value]
                signs = np.where(array > right, 1, np.where(array < right, -1, signs))
                error = signs * _ROUNDING[value.dtype]
                self.shaken[value] = np.asarray(array + error * float(greatest), value.dtype)
                if not np.isfinite(self.shaken[value]).all():
                    raise UnsuitableError
        return values

    def tolerance(self, value):
        if value not in self.shaken:
            return 0
        return _MARGIN * np.abs(np.float64(self.shaken[value]) - self.arrays[value]).max(initial=0)
