"""Procedures: loops that a user writes out, which enter the pipeline at the loop stage."""

from collections.abc import Mapping, Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue

from ... import limits, targets
from ...dialects import plan, signature
from ...dialects.te.stage import Tensor
from ...errors import Error, require
from ...runtime.demands import Demand, demanding
from ...runtime.extents import Condition, Extent, symbol
from ...runtime.sizes import OpenSizes, Symbol, declared
from . import resolving
from .kernels import write_kernel
from .statements import Allocate, Statement, nested
from .text import Text, type_text

# Nothing is scheduled for it. It only orders the buffers in the arena.
_TYPICAL_SIZE = 64


class Procedure:
    """Statements that write the outputs, which `compile` takes as a model. Printed, it shows them.

    An exported library keeps `metadata`, and `load` gives it back.
    """

    def __init__(
        self,
        name: str,
        inputs: Mapping[str, Tensor],
        outputs: Mapping[str, Tensor],
        body: Sequence[Statement],
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self.inputs, self.outputs = name, dict(inputs), dict(outputs)
        self.metadata = dict(metadata or {})
        self._names = {tensor: key for key, tensor in (*inputs.items(), *outputs.items())}
        try:
            is_distinct = len(self._names) == len({*inputs, *outputs}) == len(inputs) + len(outputs)
            require(is_distinct, "each input and output needs a tensor and a name of its own")
            with demanding(lambda: name) as demands:
                resolving.check(body, resolving.Scope(self._names, frozenset(inputs.values())))
        except Error as error:
            raise Error(f"{name}: {error}") from None
        self._demands = [*demands]
        self.body = resolving.with_regions(resolving.without_lets(body), frozenset())

    def __str__(self) -> str:
        ports = (f"{key}: {type_text(t.shape, t.dtype)}" for t, key in self._names.items())
        head = f"def {self.name}({', '.join(ports)}):"
        return "\n".join([head, *Text(self._names).lines(self.body, 1)])

    def module(self, target: targets.Target) -> ModuleOp:
        """At the loop stage: a kernel for each statement of the body, and their plan."""
        self._check_limits(target)
        main, kernels, buffers = Block(), list[func.FuncOp](), dict[Tensor, SSAValue]()
        for kind, ports in (plan.InputOp, self.inputs), (plan.OutputOp, self.outputs):
            for name, tensor in ports.items():
                main.add_op(port := kind.of(name, tensor.shape, tensor.dtype))
                buffers[tensor] = port.buffer
        names = dict(self._names)
        with demanding(lambda: self.name, self._demands) as demands:
            for statement in self.body:
                if isinstance(statement, Allocate):
                    tensor = statement.tensor
                    main.add_op(arena := plan.ArenaOp.of(tensor.size, tensor.dtype))
                    buffers[tensor], names[tensor] = arena.buffer, statement.name
                    continue
                used = [t for t in dict(resolving.accesses([statement])) if t in buffers]
                written = [
                    t for each in nested([statement]) for t, _ in each.places if t in buffers
                ]
                sources = [
                    names[t] for t in dict.fromkeys(written) if t not in self.inputs.values()
                ]
                kernels.append(write_kernel(f"kernel_{len(kernels)}", statement, used, target))
                _launch(main, kernels[-1], [buffers[t] for t in used], sources or [self.name])
        main.add_op(func.ReturnOp())
        module = ModuleOp([*kernels, func.FuncOp("main", ((), ()), Region(main))])
        symbols, agreements = self._symbols()
        signature.set_open_sizes(module, OpenSizes(symbols, (*agreements, *demands)))
        signature.set_metadata(module, self.metadata)
        targets.attach(module, target)
        return module

    def _check_limits(self, target: targets.Target) -> None:
        shapes = [(key, tensor.shape, tensor.dtype) for tensor, key in self._names.items()]
        for each in (each for each in nested(self.body) if isinstance(each, Allocate)):
            shapes.append((each.name, tuple(s.extent for s in each.region), each.tensor.dtype))
        for name, shape, dtype in shapes:
            limits.check_tensor(f'{self.name}: "{name}"', shape, dtype, target.index_bits)

    def _symbols(self) -> tuple[tuple[Symbol, ...], list[Demand]]:
        """A symbol is the first input's axis that is nothing but it. The others must agree."""
        symbols, agreements = dict[str, Symbol](), list[Demand]()
        for position, (key, tensor) in enumerate(self.inputs.items()):
            for axis, name in enumerate(declared(tensor.shape)):
                extent = tensor.shape[axis]
                if not isinstance(extent, Extent):
                    continue
                if not isinstance(name, str) or name in symbols:
                    name = f"{key}.shape[{axis}]"
                    message = f'axis {axis} of "{key}" must be {extent}'
                    agreement = Condition(symbol(name), "==", extent)
                    agreements.append(Demand(agreement, message, self.name))
                symbols[name] = Symbol(name, position, axis, _TYPICAL_SIZE)
        return tuple(symbols.values()), agreements


def _launch(
    main: Block, kernel: func.FuncOp, buffers: Sequence[SSAValue], sources: Sequence[str]
) -> None:
    needs = plan.Needs.of(kernel)
    assert needs is not None
    launch = plan.LaunchOp.of(
        kernel.sym_name.data, buffers, sources=sources, strategy="as written", macs=0
    )
    main.add_ops([*(added := needs.buffers({})), launch])
    launch.complete(needs, [each.buffer for each in added])
