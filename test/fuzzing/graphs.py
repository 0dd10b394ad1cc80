"""Seeded random graphs, and the smaller graphs that a failing one shrinks to."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import recipes
from chance import UnsuitableError
from growing import Growing

import stepwell as sw
from stepwell.dialects import graph
from stepwell.dialects.graph.value import post_order
from stepwell.driver import printing
from stepwell.frontends import mlir

# Each graph draws on one family, since layers fuse only with their own kind.
_FAMILIES = (
    list(recipes.RECIPES),
    list(recipes.RECIPES),
    [
        *(recipes.conv, recipes.winograd, recipes.pool, recipes.concat, recipes.pad),
        *(recipes.activation, recipes.arithmetic, recipes.normalisation),
    ],
    [
        *(recipes.product, recipes.reshape, recipes.transpose, recipes.slice_, recipes.concat),
        *(recipes.normalisation, recipes.reduction, recipes.pad, recipes.spread),
    ],
    [
        *(recipes.channels_last, recipes.patches, recipes.concat, recipes.pad, recipes.spread),
        *(recipes.activation, recipes.arithmetic, recipes.reduction, recipes.resample),
    ],
)


@dataclass(frozen=True)
class Case:
    """The graph of `outputs`, in which the values in `cut` are inputs."""

    grown: Growing
    outputs: tuple
    cut: tuple = ()

    def module(self):
        """A new module, and the arrays for its inputs."""
        new, inputs = {}, {}
        for value in self.values():
            if value.name is not None or any(value is other for other in self.cut):
                new[value] = graph.var(f"x{len(inputs)}", value.shape, value.dtype)
                inputs[new[value]] = np.array(self.grown.arrays[value], order="C")
            elif value.node is None:
                new[value] = value
            else:
                if value.node not in new:
                    operands = tuple(new[operand] for operand in value.node.operands)
                    new[value.node] = replace(value.node, operands=operands)
                new[value] = replace(value, node=new[value.node])
        named = [(f"y{number}", new[value]) for number, value in enumerate(self.outputs)]
        return graph.to_module(list(inputs), named), list(inputs.values())

    def values(self):
        order, needed, cut = post_order(self.outputs), set(self.outputs), set(self.cut)
        for value in reversed(order):
            if value in needed and value.node is not None and value not in cut:
                needed.update(value.node.operands)
        return [value for value in order if value in needed]

    def smaller(self):
        """Cases with fewer ops or outputs, the smallest first."""
        cut = set(self.cut)
        computed = [value for value in self.values() if value.node is not None and value not in cut]
        for value in computed:
            if len(self.outputs) > 1 or value is not self.outputs[0]:
                yield replace(self, outputs=(value,))
        for value in reversed(computed):
            if value not in set(self.outputs):
                yield replace(self, cut=(*self.cut, value))

    def save(self, path):
        module, inputs = self.module()
        printing.write(path.with_suffix(".mlir"), mlir.printed(module), [module])
        np.savez(path.with_suffix(".npz"), **{f"x{n}": array for n, array in enumerate(inputs)})

    def compare(self, results):
        for number, (value, got) in enumerate(zip(self.outputs, results, strict=True)):
            right, name = self.grown.arrays[value], f"output {number}"
            assert (got.shape, got.dtype) == (right.shape, right.dtype), name
            if tolerance := self.grown.tolerance(value):
                np.testing.assert_allclose(got, right, 0, tolerance, err_msg=name)
            else:
                np.testing.assert_array_equal(got, right, name)


def generate(seed, most_steps=5):
    grown = Growing(seed)
    family, steps = grown.one_of(*_FAMILIES), grown.between(1, most_steps)
    weights, made = [recipes.RECIPES[recipe] for recipe in family], []
    while len(made) < steps:
        (recipe,), known = grown.random.choices(family, weights), len(grown.pool)
        # A recipe need not check that its window fits, or that an axis is not empty.
        with suppress(UnsuitableError, sw.Error), np.errstate(all="ignore"):
            made.append(recipe(grown))
            grown.pool.append(made[-1])
            continue
        del grown.pool[known:]
    used = set(post_order(made[-1:]))
    extra = [value for value in grown.pool[:-1] if grown.chance(0.07 if value in used else 0.5)]
    return Case(grown, (made[-1], *extra, *made[-1:] * grown.chance(0.02)))
