"""`plan-to-llvm`: `@main` becomes a table of launches, its interpreter, and the C ABI."""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import llvm
from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr
from xdsl.passes import ModulePass

from ... import targets
from ...dialects import plan
from ...dialects.element import itemsize
from ...dialects.llvm_extras import FEATURES, WeightsOp
from ...errors import Error, require
from ...runtime.abi import require_prefix
from ...runtime.summary import Constant
from ...targets.features import BASELINE
from ..llvm_builder import ModuleBuilder
from .entry import PROGRAM, add_entry_points
from .interpreter import EXECUTE, add_interpreter, add_task_function
from .layout import program

__all__ = ["EXECUTE", "PlanToLLVM", "add_interpreter", "add_task_function", "program"]

_WEIGHTS = "stepwell.weights"


@dataclass(frozen=True)
class PlanToLLVM(ModulePass):
    """Replace `@main`, once `affine-to-llvm` has run. `prefix` begins each C symbol."""

    name = "plan-to-llvm"
    prefix: str = "model"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        require_prefix(self.prefix)
        summary, module = plan.summarise(op), ModuleBuilder(targets.of_module(op))
        _require_addressable(summary, module.target)
        main = plan.main_function(op)
        op.body.block.detach_op(main)
        for function in list(op.ops):
            if not isinstance(function, llvm.FuncOp):
                raise Error(f"{function.name} is left. Run affine-to-llvm first.")
            op.body.block.detach_op(function)
            module.add(function.sym_name.data, function)
        task_functions = _add_task_functions(module, summary)
        kernels = set(module.symbols)

        values = (each.value for each in main.walk() if isinstance(each, plan.ConstantOp))
        distinct = {value.data.digest: value for value in values}
        arrays = ArrayAttr(distinct.values())
        weights = WeightsOp.create(properties={"sym_name": StringAttr(_WEIGHTS), "arrays": arrays})
        module.add(_WEIGHTS, weights)
        offset_of = dict(zip(distinct, weights.layout()[0], strict=True))
        offsets = [offset_of[constant.digest] for constant in summary.constants]
        module.table(PROGRAM, program(summary, task_functions, _WEIGHTS, offsets))
        add_interpreter(module)
        add_entry_points(module, summary, self.prefix)

        # All but the kernels must run on any CPU, if only to say that it will not do.
        baseline = BASELINE[module.target.architecture]
        features = "-neon" if module.target.architecture == "arm" else f"+{baseline}"
        for name, symbol in module.symbols.items():
            if name not in kernels and isinstance(symbol, llvm.FuncOp) and symbol.body.blocks:
                symbol.attributes[FEATURES] = StringAttr(features)
        op.body.block.add_ops(module.symbols.values())


def _add_task_functions(module: ModuleBuilder, summary: plan.Summary) -> dict[str, str]:
    names: dict[str, str] = {}
    for launch in summary.launches:
        kernel, count = module.symbols.get(launch.kernel), len(launch.arguments)
        fits = isinstance(kernel, llvm.FuncOp) and len(kernel.function_type.inputs) == count + 2
        require(fits, f"there is no kernel @{launch.kernel} that takes {count} buffers")
        if launch.kernel not in names:
            names[launch.kernel] = add_task_function(module, launch.kernel, count)
    return names


def _require_addressable(summary: plan.Summary, target: targets.Target) -> None:
    tensors: tuple[plan.Port | Constant, ...] = (
        *summary.inputs,
        *summary.outputs,
        *summary.constants,
    )
    size = sum(math.prod(tensor.shape) * itemsize(tensor.dtype) for tensor in tensors)
    size += summary.arena_bytes + summary.scratch_bytes
    require(
        size < 2 ** (target.index_bits - 1),
        f"the model needs {size:,} bytes, more than the {target.index_bits}-bit target "
        f"{target.name} can address. Use smaller shapes, or a 64-bit target.",
    )
