"""`check=True`: which pass changed a model's result."""

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from .. import evaluator
from ..dialects import signature
from ..dialects.element import FLOATS, dtype_of, shape_of
from ..errors import Error, require
from ..runtime.extents import Undecided, evaluate
from .graph.rescale_in_floats import RescaleInFloats
from .graph.use_half_floats import UseHalfFloats

# Of a float output's largest value. Folding and Winograd round differently, by far less.
_TOLERANCE = {"float16": 1e-2, "float32": 1e-3, "float64": 1e-6}


class Watch:
    """Evaluates a module on seeded inputs of typical sizes, and objects if a pass changes that."""

    def __init__(self, module: ModuleOp) -> None:
        self.module, sizes = module, signature.open_sizes(module)
        if demand := sizes.unmet(sizes.typical):
            what = f"`check` needs `typical` sizes where {demand.condition}"
            raise Undecided(what, demand.condition.symbols)
        try:
            self._start(least_integer=0)
        except Error:  # The model divides by an input.
            self._start(least_integer=1)

    def _start(self, least_integer: int) -> None:
        random, self.inputs = np.random.default_rng(0), []
        typical = signature.open_sizes(self.module).typical
        for _, value in signature.named_inputs(self.module):
            shape = [evaluate(extent, typical) for extent in shape_of(value.type)]
            dtype = dtype_of(value.type)
            # Small integers are in range as indices.
            sample = (
                random.standard_normal(shape)
                if dtype in FLOATS
                else random.integers(least_integer, 2, shape)
            )
            self.inputs.append(np.asarray(sample).astype(dtype))
        self.expected = evaluator.evaluate_module(self.module, self.inputs)

    def __call__(self, pass_: ModulePass) -> None:
        results = evaluator.evaluate_module(self.module, self.inputs)
        require(len(results) == len(self.expected), f'pass "{pass_.name}" changed the outputs')
        if isinstance(pass_, RescaleInFloats):  # Later layers may amplify a step at a near tie.
            self.expected = results
        names = [name for name, _ in signature.named_outputs(self.module)]
        rounding = pass_.error(self.module) if isinstance(pass_, UseHalfFloats) else 0
        for name, new, old in zip(names, results, self.expected, strict=True):
            changed = f'pass "{pass_.name}" changed output "{name}"'
            require((new.shape, new.dtype) == (old.shape, old.dtype), f"{changed} in shape or type")
            same = new == old
            if old.dtype.name in FLOATS:
                share = max(_TOLERANCE[old.dtype.name], rounding)
                slack = share * np.abs(old[np.isfinite(old)]).max(initial=0)
                same = np.isclose(new, old, rtol=0, atol=slack, equal_nan=True)
            if not same.all():
                raise Error(
                    f"{changed}: {np.sum(~same)} of {old.size} values differ, the first from "
                    f"{old[~same][0]} to {new[~same][0]}"
                )
        self.expected = results
