"""An ONNX graph under construction. onnxruntime runs each node as it is added, for each call.

So the generator needs no shape rules, sees how large its values are, and owes nothing to Stepwell.
"""

import itertools
import math
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from chance import Chance, UnsuitableError
from onnx import helper, numpy_helper

from . import grids, peer
from .grids import Grid
from .network import CUT, EXACT, ROUNDS, declared, names_read

MOST_ELEMENTS = 16_000
_TRIES = 12


@dataclass(eq=False)
class Tensor:
    """`arrays` has its value in each call. It has a `grid` if all engines must agree on those."""

    name: str
    arrays: list
    grid: Grid | None
    is_constant: bool = False

    @property
    def shape(self):
        """An extent that differs between the calls is None."""
        extents = zip(*(array.shape for array in self.arrays), strict=True)
        return tuple(each[0] if len({*each}) == 1 else None for each in extents)

    @property
    def shapes(self):
        return [array.shape for array in self.arrays]

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def least(self):
        return np.min(self.shapes, axis=0).tolist()

    @property
    def size(self):
        return max(array.size for array in self.arrays)

    @property
    def magnitude(self):
        """The root of its mean square."""
        largest = max(self.arrays, key=np.size)
        return math.sqrt(np.square(largest, dtype=float).mean())


class Draft(Chance):
    def __init__(self, seed):
        super().__init__(seed)
        self.calls, self.depth, self.tensors = 1, 0, {}
        self.inputs, self.outputs, self.nodes, self.initializers = [], [], [], []
        self.functions, self.carried, self.pool = [], [], []
        self._numbers = itertools.count()

    def tensor(self, stem, arrays, grid, is_constant=False):
        made = Tensor(f"{stem}{next(self._numbers)}", arrays, grid, is_constant)
        self.tensors[made.name] = made
        return made

    def input(self, shapes):
        """Normal numbers, on a grid."""
        steps = [np.rint(self.numbers.standard_normal(shape) * 32) for shape in shapes]
        return self.given(
            [np.float32(each.clip(-127, 127) / 32) for each in steps], Grid(1 / 32, 4)
        )

    def given(self, arrays, grid):
        self.inputs.append(self.tensor("x", arrays, grid))
        return self.inputs[-1]

    def constant(self, value):
        """A float is a float32, and a list or an int is of int64."""
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        made = self.tensor("w", [array] * self.calls, Grid.of(array), is_constant=True)
        self.initializers.append(numpy_helper.from_array(array, made.name))
        return made

    def output(self, tensor):
        if self.depth:
            raise UnsuitableError
        if tensor not in self.outputs:
            self.outputs.append(tensor)

    def op(self, op, *operands, **attributes):
        return self.results(op, 1, *operands, **attributes)[0]

    def results(self, op, count, *operands, **attributes):
        """Add a node, and note in its `doc_string` how far engines may differ on it."""
        operands = [o if isinstance(o, Tensor | None) else self.constant(o) for o in operands]
        names = [operand.name if operand else "" for operand in operands]
        made = [self.tensor(op.lower(), [], None) for _ in range(count)]
        node = helper.make_node(op, names, [each.name for each in made], made[0].name, **attributes)
        self._run(node, made)
        is_constant = all(operand.is_constant for operand in operands if operand)
        for each in made:
            if is_constant and op not in ("If", "Loop"):
                each.is_constant, each.grid = True, Grid.of(each.arrays[0])
            elif op in grids.STEPPING:
                each.grid = self._stepped(node, operands, each)
            else:
                each.grid = grids.of_result(op, operands, attributes)
        is_rounded = made[0].arrays[0].dtype == np.float32 and not is_constant
        if is_rounded and op not in grids.MOVING | grids.CHOOSING | grids.STEPPING:
            node.doc_string = ROUNDS
        self.nodes.append(node)
        return made

    def _run(self, node, made):
        read = [self.tensors[name] for name in names_read(node)]
        session = peer.session_of(
            node, {each.name: each.arrays[0] for each in read}, self.functions
        )
        for call in range(self.calls):
            try:
                arrays = session.run(None, {each.name: each.arrays[call] for each in read})
            except peer.REFUSALS:
                raise UnsuitableError from None
            for each, array in zip(made, arrays, strict=True):
                is_weight = all(operand.is_constant for operand in read)
                if not array.size or (array.size > MOST_ELEMENTS and not is_weight):
                    raise UnsuitableError
                each.arrays.append(array)

    def _stepped(self, node, operands, result):
        """Unless its operand is exact, a step's result is a cut, and so an output."""
        data, is_quantiser = operands[0], node.op_type == "QuantizeLinear"
        divides_exactly = not is_quantiser or operands[1].grid.step == operands[1].grid.bound
        node.doc_string = EXACT if data.grid and divides_exactly else CUT
        if node.doc_string == CUT:
            self.output(result)
        if is_quantiser:
            return Grid(1, 256 ** result.arrays[0].itemsize)
        if node.op_type not in ("Round", "Floor"):
            return Grid(1, 1)
        seen = max(float(np.abs(array).max()) for array in data.arrays)
        return Grid(1, (data.grid.bound if data.grid else seen) + 2)

    def demand_exact(self, operand):
        """The last node turns a last bit of this operand into a step, and cannot be a cut."""
        if operand.grid is None:
            raise UnsuitableError
        self.nodes[-1].doc_string = EXACT

    @contextmanager
    def region(self):
        """Nodes go to the list that this gives. They see all tensors, and hide their own."""
        outer, known = self.nodes, len(self.pool)
        self.nodes, self.depth = [], self.depth + 1
        try:
            yield self.nodes
        finally:
            self.nodes, self.depth = outer, self.depth - 1
            del self.pool[known:]

    def attempt(self, build):
        """What `build()` gives. What an unsuitable try had added is taken back."""
        lists = [self.inputs, self.outputs, self.nodes, self.initializers]
        lists += [self.functions, self.carried, self.pool]
        lengths = [*map(len, lists)]
        for _ in range(_TRIES):
            try:
                return build()
            except UnsuitableError:
                for each, length in zip(lists, lengths, strict=True):
                    del each[length:]
        raise UnsuitableError

    def model(self):
        inputs = [declared(each.name, each.arrays) for each in self.inputs]
        outputs = [peer.typed(each.name, each.arrays[0]) for each in self.outputs]
        graph = helper.make_graph(self.nodes, "network", inputs, outputs, self.initializers)
        model = peer.model_of(graph, self.functions)
        helper.set_model_props(model, dict(self.carried))
        return model
