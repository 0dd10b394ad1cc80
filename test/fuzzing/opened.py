"""A random graph with some of its inputs' axes left open, and scheduled for other sizes."""

import math
import random
from dataclasses import dataclass

from stepwell.dialects import graph
from stepwell.dialects.signature import open_sizes
from stepwell.driver import sources
from stepwell.frontends.source import Declared, NeedsPins
from stepwell.runtime.extents import evaluate, product

_TYPICAL = (1, 1, 2, 5, 8, 16, 20, 33, 64, 100)


@dataclass
class _Replayed:
    """The ops of a module again, with the shapes in their attributes following their operands."""

    module: object
    inputs: tuple
    output_names: tuple
    label: str = "the case"
    precision: str = "float32"

    def contents(self):
        raise NotImplementedError

    def check(self, outputs):
        pass

    def convert(self, feeds, outputs):
        block = next(iter(self.module.ops)).body.block
        new = {old: feeds[given.name] for old, given in zip(block.args, self.inputs, strict=True)}
        for op in block.ops:
            if isinstance(op, graph.ConstantOp):
                new[op.result] = graph.wrap(op.value.data.array)
            elif isinstance(op, graph.GraphOp):
                operands, attributes = [new[operand] for operand in op.operands], op.attrs
                if "shape" in attributes:
                    old = graph.Value.of(op.operands[0]).shape
                    follow = _FOLLOWING[op.DEFINITION.name]
                    attributes["shape"] = follow(old, operands[0].shape, attributes)
                with graph.source(op.source.data):
                    results = op.DEFINITION.results(*operands, **attributes)
                new.update(zip(op.results, results, strict=True))
        return [new[value] for value in block.last_op.operands]


def _reshaped(old, new, attributes):
    """An axis that is a run of the old ones keeps their product. Of others, the first gives way."""
    shape, followed, start, first = attributes["shape"], [], 0, 0
    if not math.prod(shape):
        return shape
    for last in range(1, len(shape) + 1):
        ends = [
            n for n in range(start, len(old) + 1) if math.prod(old[:n]) == math.prod(shape[:last])
        ]
        if ends:
            end = ends[-1] if last == len(shape) else ends[0]
            rest = shape[first + 1 : last]
            followed += [product(new[start:end]) // math.prod(rest), *rest]
            start, first = end, last
    return followed


def _broadcast(old, new, attributes):
    shape, kept = attributes["shape"], len(attributes["shape"]) - len(old)
    pairs = zip(old, new, shape[kept:], strict=True)
    return [*shape[:kept], *(size if was == given else given for was, size, given in pairs)]


def _sliced(old, new, attributes):
    rows = zip(old, new, attributes["shape"], attributes["steps"], strict=True)
    return [count + (size - was) // step * (step > 0 < count) for was, size, count, step in rows]


_FOLLOWING = {"reshape": _reshaped, "broadcast_to": _broadcast, "slice": _sliced}


def _breaks_an_assumption(opened, arrays):
    """Open code may refuse an empty tensor, and a 1 that it took to equal another extent."""
    sizes = open_sizes(opened)
    values = sizes.values([array.shape for array in arrays])
    for condition in (each.condition for each in sizes.demands if not each.condition.at(values)):
        sides = evaluate(condition.left, values), evaluate(condition.right, values)
        return 0 in values.values() or (condition.relation == "==" and 1 in sides)
    return False


def module(fixed, arrays, output_count, seed):
    """Axes of one size often share a name, as they do in exported models. Some end up pinned."""
    draw, declared, typical = random.Random(f"open {seed}"), [], []
    sizes = {size for array in arrays for size in array.shape}
    hints = {size: draw.choice([size or 1, *_TYPICAL]) for size in sorted(sizes)}
    is_named = draw.random() < 0.7
    for number, array in enumerate(arrays):
        names = [f"size {size}" if is_named and size != 1 else None for size in array.shape]
        shape = [
            name if draw.random() < 0.6 else size
            for name, size in zip(names, array.shape, strict=True)
        ]
        declared.append(Declared(f"x{number}", tuple(shape), array.dtype.name))
        typical.append([hints[size] for size in array.shape])
    outputs = tuple(f"y{number}" for number in range(output_count))
    imported = sources.import_model(_Replayed(fixed, tuple(declared), outputs))
    shapes = [list(each.shape) for each in declared]
    while True:
        try:
            opened = imported.open_module(shapes, {}, typical)
            return fixed if _breaks_an_assumption(opened, arrays) else opened
        except NeedsPins as needs:
            for position, axis in needs.axes:
                shapes[position][axis] = arrays[position].shape[axis]
