"""A user's own passes: where they run, and the checks around them.

A pass may say `opt_level`, the least level that runs it, and `requires`, the names of passes that
must run before it, whatever the level.
"""

from collections.abc import Sequence

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException

from .. import evaluator
from ..dialects import signature
from ..dialects.element import FLOATS, dtype_of, shape_of
from ..errors import Error, explain, require

# Of a float output's largest value. Folding and Winograd round differently, by far less.
_TOLERANCE = {"float16": 1e-2, "float32": 1e-3, "float64": 1e-6}


def merged(
    builtin: Sequence[tuple[ModulePass, int]],
    users: Sequence[ModulePass],
    opt_level: int,
    default: str,
) -> list[tuple[ModulePass, str]]:
    """The passes to run, each with the name of the built-in pass that it is or follows."""
    every = [(pass_, pass_.name) for pass_, _ in builtin]
    running = {id(pass_) for pass_, level in builtin if level <= opt_level}
    needs: dict[int, set[int]] = {}
    for user in users:
        names = [pass_.name for pass_, _ in every]
        required = getattr(user, "requires", ())
        required = [required] if isinstance(required, str) else list(required)
        for name in required:
            known = ", ".join(names)
            require(
                name in names, f'pass "{user.name}" requires "{name}", which is none of: {known}'
            )
        needed = [id(every[names.index(name)][0]) for name in required]
        needs[id(user)] = {id(user), *needed}.union(*(needs.get(other, ()) for other in needed))
        position = max(names.index(name) for name in [default, *required])
        after = every[position][1]
        last = max(number for number, (_, anchor) in enumerate(every) if anchor == after)
        every.insert(last + 1, (user, after))
        if getattr(user, "opt_level", 0) <= opt_level:
            running |= needs[id(user)]
    return [(pass_, after) for pass_, after in every if id(pass_) in running]


def apply(pass_: ModulePass, ctx: Context, module: ModuleOp) -> None:
    """Run a pass, and verify what it leaves."""
    try:
        pass_.apply(ctx, module)
    except Exception as error:
        raise Error(f'pass "{pass_.name}" failed: {explain(error)}') from error
    try:
        module.verify()
        _check_order(module.body.block, set())
    except (DiagnosticException, Error) as error:
        raise Error(f'pass "{pass_.name}" left invalid IR: {error}') from None


def _check_order(block: Block, defined: set[SSAValue]) -> None:
    """xDSL's verifier accepts a use before its definition."""
    defined.update(block.args)
    for op in block.ops:
        require(defined.issuperset(op.operands), f"{op.name} uses a value that is not defined yet")
        for region in op.regions:
            for inner in region.blocks:
                _check_order(inner, defined)
        defined.update(op.results)


class Watch:
    """Evaluates a module on seeded inputs, and objects when a pass has changed the result."""

    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        try:
            self._start(least_integer=0)
        except Error:  # The model divides by an input.
            self._start(least_integer=1)

    def _start(self, least_integer: int) -> None:
        random, self.inputs = np.random.default_rng(0), []
        for _, value in signature.named_inputs(self.module):
            shape, dtype = shape_of(value.type), dtype_of(value.type)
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
        names = [name for name, _ in signature.named_outputs(self.module)]
        for name, new, old in zip(names, results, self.expected, strict=True):
            changed = f'pass "{pass_.name}" changed output "{name}"'
            require((new.shape, new.dtype) == (old.shape, old.dtype), f"{changed} in shape or type")
            same = new == old
            if old.dtype.name in FLOATS:
                slack = _TOLERANCE[old.dtype.name] * np.abs(old[np.isfinite(old)]).max(initial=0)
                same = np.isclose(new, old, rtol=0, atol=slack, equal_nan=True)
            if not same.all():
                raise Error(
                    f"{changed}: {np.sum(~same)} of {old.size} values differ, the first from "
                    f"{old[~same][0]} to {new[~same][0]}"
                )
        self.expected = results
