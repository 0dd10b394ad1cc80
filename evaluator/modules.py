"""A whole module: its stages at the sizes of one call, and its branches and loops."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from .. import limits
from ..dialects.flow import Header
from ..dialects.graph.expansion import to_program
from ..dialects.plan import main_function, top_ops
from ..dialects.signature import open_sizes
from ..dialects.te.binding import Binder
from ..dialects.te.reading import read_program
from ..dialects.te.stage import Control, Program, Stage, Tensor
from ..errors import require
from ..runtime.demands import Demand, demanding
from ..runtime.extents import evaluate as number
from ..runtime.sizes import OpenSizes
from .primitives import Array
from .programs import evaluate

Values = dict[str, int]


def evaluate_module(module: ModuleOp, inputs: Sequence[Array], seed: int = 0) -> list[Array]:
    """The outputs of a module at the graph or the te stage, as fresh row-major arrays.

    Its random numbers are those of the first call after this seed.
    """
    is_te = any(op.dialect_name() == "te" for op in top_ops(main_function(module)))
    sizes = open_sizes(module)
    with demanding(earlier=sizes.demands) as demands:
        program = read_program(module) if is_te else to_program(module)
    count = len(program.inputs)
    require(len(inputs) == count, f"the model takes {count} inputs, not {len(inputs)}")
    for (name, tensor), array in zip(program.inputs, inputs, strict=True) if sizes.symbols else ():
        fits = np.ndim(array) == tensor.rank
        require(fits, f'input "{name}" needs {tensor.rank} axes, not {np.ndim(array)}')
    values = sizes.values([np.shape(array) for array in inputs])
    outputs = Call(sizes, seed).run(program, inputs, values, tuple(demands))
    return [np.array(output, order="C") for output in outputs]


class Call:
    """Its methods add each symbol that is written to the `values` that they are given."""

    def __init__(self, sizes: OpenSizes, seed: int = 0) -> None:
        self._data, self._draws = sizes.data, 0
        self._seed = np.array([seed, 0], "<u8").view("<u4")

    def run(
        self, program: Program, inputs: Sequence[Array], values: Values, demands: Sequence[Demand]
    ) -> list[Array]:
        arrays = {tensor: array for (_, tensor), array in zip(program.inputs, inputs, strict=True)}
        segments, outputs = [*program.segments()], [tensor for _, tensor in program.outputs]
        readers = {t: n for n, (own, _) in enumerate(segments) for s in own for t in s.inputs}
        ports = program.ports()
        for position, (stages, control) in enumerate(segments):
            OpenSizes((), (*demands,), self._data).check(values)
            made = [result for stage in stages for result in stage.results]
            kept = [t for t in made if t in ports or readers.get(t, 0) > position]
            wanted = [*dict.fromkeys([*kept, *(control.operands if control else outputs)])]
            arrays.update(zip(wanted, _evaluated(stages, wanted, arrays, values), strict=True))
            if control is not None:
                results = self.control(control, [arrays[t] for t in control.operands], values)
                arrays.update(zip(control.results, results, strict=True))
        return [arrays[tensor] for tensor in outputs]

    def control(self, control: Control, operands: Sequence[Array], values: Values) -> list[Array]:
        header = control.header
        if header.kind == "loop":
            return self._loop(control, operands, values)
        if header.kind == "if":
            region = control.regions[number(header.condition, values) <= 0]
            results = self.region(region, operands, dict(values))
            values.update(_written(header, control.results, results))
            return results
        if header.kind == "draw":
            values[header.symbols[0]], self._draws = self._draws, self._draws + 1
            return [self._seed]
        extents = operands[0].ravel().tolist()
        for extent in extents:
            fits = 0 <= extent <= limits.MAX_TENSOR_BYTES
            require(fits, f"{header.source or 'the model'}: the data gives it the extent {extent}")
        values.update(zip(header.symbols, extents, strict=True))
        return []

    def region(self, region: Program, operands: Sequence[Array], values: Values) -> list[Array]:
        assert region.ending is not None
        return self.run(region, operands, values, region.ending.demands)

    def _loop(self, control: Control, operands: Sequence[Array], values: Values) -> list[Array]:
        header, (region,), count = control.header, control.regions, control.header.carried
        assert region.ending is not None
        carried, wholes, trips = operands[:count], control.results[count:], list[list[Array]]()
        repeats = number(header.condition, values)
        while repeats > 0 and (header.trips is None or len(trips) < number(header.trips, values)):
            own = values | _written(header, control.results[:count], carried)
            own[header.symbols[0]] = len(trips)
            yielded = self.region(region, [*carried, *operands[count:]], own)
            carried, repeats = yielded[:count], number(region.ending.repeats, own)
            trips.append(yielded[count:])
        results = [*carried]
        for position, whole in enumerate(wholes):
            empty = np.empty([0, *(number(e, values) for e in whole.shape[1:])], whole.dtype)
            results.append(np.concatenate([empty, *(parts[position] for parts in trips)]))
        values.update(_written(header, control.results, results))
        return results


def _written(header: Header, own: Sequence[Tensor], arrays: Sequence[Array]) -> Values:
    found = header.written([tensor.shape for tensor in own], [array.shape for array in arrays])
    return {name: int(size) for name, size in found.items()}


def _evaluated(
    stages: Sequence[Stage],
    wanted: Sequence[Tensor],
    arrays: Mapping[Tensor, Array],
    values: Values,
) -> list[Array]:
    if not values:
        return evaluate(wanted, arrays)
    binder = Binder(partial(number, values=values))
    for stage in stages:
        for result in binder.stage(stage).results:
            what = f"the result of {', '.join(stage.sources) or stage.name}"
            limits.check_tensor(what, result.shape, result.dtype)
    read = {*wanted, *(tensor for stage in stages for tensor in stage.inputs)}
    known = {binder.tensor(tensor): arrays[tensor] for tensor in read if tensor in arrays}
    return evaluate([*map(binder.tensor, wanted)], known)
