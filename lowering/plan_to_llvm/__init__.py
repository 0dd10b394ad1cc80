"""plan-to-llvm: the plans become a table of launches, its interpreter, and the C ABI."""

from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr, SymbolRefAttr

from ... import targets
from ...dialects import foreign, plan, signature
from ...dialects.element import itemsize
from ...dialects.llvm_extras import FEATURES, WeightsOp
from ...errors import require
from ...passes.staged import StagePass
from ...runtime.abi import manifest, require_prefix
from ...runtime.extents import product
from ...runtime.summary import Constant, Port, Summary
from ...targets.features import BASELINE
from .. import launches
from ..launch_table import program
from ..llvm_builder import ModuleBuilder
from .entry import PROGRAM, add_entry_points, add_tally
from .interpreter import EXECUTE, add_interpreter, add_task_function
from .measuring import add_measure

__all__ = ["EXECUTE", "PlanToLLVM", "add_interpreter", "add_measure", "add_task_function"]

_WEIGHTS = "stepwell.weights"


@dataclass(frozen=True)
class PlanToLLVM(StagePass):
    """It follows `affine-to-llvm`. `prefix` begins each C symbol.

    If `is_tallied`, the library has one more function, by which a driver times its launches.
    By default its `manifest` holds what the plan shows.
    """

    name = "plan-to-llvm"
    stages = ("llvm",)
    patterns: ClassVar = launches.PATTERNS
    prefix: str = "model"
    is_tallied: bool = False
    manifest: str = ""

    def run(self, module: ModuleOp) -> None:
        require_prefix(self.prefix)
        summary, builder = launches.summarise(module), ModuleBuilder(targets.of_module(module))
        _require_addressable(summary, builder.target)
        constants = {op.value.data.key: op.value for op in launches.constant_ops(module)}
        for name, function in plan.kernels(module).items():
            require(not function.body.blocks, f"@{name} is left. Run affine-to-llvm first.")
        _prefix_c_functions(module, self.prefix)
        for kernel in module.ops:
            if isinstance(kernel, llvm.FuncOp):
                builder.add(kernel.sym_name.data, kernel)
        signature.replace_contents(module, [])
        counts = {launch.kernel: len(launch.arguments) for launch in summary.launches}
        doors = {name: add_task_function(builder, name, count) for name, count in counts.items()}
        kernels = set(builder.symbols)

        arrays = ArrayAttr(constants.values())
        weights = WeightsOp.create(properties={"sym_name": StringAttr(_WEIGHTS), "arrays": arrays})
        builder.add(_WEIGHTS, weights)
        offset_of = dict(zip(constants, weights.layout()[0], strict=True))
        offsets = [offset_of[constant.key] for constant in summary.constants]
        table = program(summary, builder.target, doors, _WEIGHTS, offsets)
        builder.table(PROGRAM, table.words)
        if self.is_tallied:
            add_tally(builder, self.prefix)
        add_interpreter(builder, has_flow=summary.has_flow)
        add_measure(builder, has_steps=summary.is_measured)
        recorded = self.manifest or manifest(summary, builder.target, self.prefix)
        add_entry_points(builder, summary, table.refusals, self.prefix, recorded)

        # All but the kernels must run on any CPU, if only to say that it will not do.
        baseline = BASELINE[builder.target.architecture]
        features = ",".join(f"+{name}" for name in baseline.split())
        features = "-neon" if builder.target.architecture == "arm" else features
        for name, symbol in builder.symbols.items():
            if name not in kernels and isinstance(symbol, llvm.FuncOp) and symbol.body.blocks:
                symbol.attributes[FEATURES] = StringAttr(features)
        module.body.block.add_ops(builder.symbols.values())


def _prefix_c_functions(module: ModuleOp, prefix: str) -> None:
    """So that two models which call one of a user's static functions link into one program."""
    names = {symbol: f"{prefix}_{symbol}" for symbol in foreign.declared(module)}
    for op in module.walk() if names else ():
        if isinstance(op, llvm.FuncOp) and op.sym_name.data in names:
            op.sym_name = StringAttr(names[op.sym_name.data])
        elif isinstance(op, llvm.CallOp) and op.callee:
            callee = op.callee.root_reference.data
            op.callee = SymbolRefAttr(names.get(callee, callee))


def _require_addressable(summary: Summary, target: targets.Target) -> None:
    tensors: list[Port | Constant] = [*summary.inputs, *summary.outputs, *summary.constants]
    sizes = (product(tensor.shape) * itemsize(tensor.dtype) for tensor in tensors)
    size = sum(each for each in sizes if isinstance(each, int))
    size += summary.arena_bytes + summary.scratch_bytes
    require(
        size < 2 ** (target.index_bits - 1),
        f"the model needs {size:,} bytes, more than the {target.index_bits}-bit target "
        f"{target.name} can address. Use smaller shapes, or a 64-bit target.",
    )
