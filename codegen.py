"""From a module of kernels to code: in this process, or in a file."""

from collections import OrderedDict
from collections.abc import Callable

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from . import runtime, targets
from .backends import jit, machine, symbols
from .dialects import plan
from .errors import require
from .lowering import plan_to_llvm
from .lowering.affine_to_llvm import convert_kernel
from .lowering.llvm_builder import ModuleBuilder
from .runtime import system, weights
from .runtime.elf import Elf
from .runtime.executable import Jitted
from .targets import Target, abi

Lowering = Callable[[ModuleOp], None]

# A kernel holds a few pages of memory. One that is evicted lives on while an executable uses it.
CACHED_KERNELS = 1024
_kernels: OrderedDict[tuple[str, Target], jit.Function] = OrderedDict()


def build(module: ModuleOp, *, threads: int, lower: Lowering) -> runtime.Executable:
    """Compile a module at the loop stage, and leave it as it is.

    A kernel's name must be a digest of its content: one that was compiled before is not compiled
    again. `lower` takes a module of the others to the affine stage, in place.
    """
    target, summary = targets.of_module(module), plan.summarise(module)
    threads = min(threads, abi.MAX_THREADS)
    kernels = _compiled_kernels(module, summary, target, lower)
    placed = weights.place({constant.digest: constant.array for constant in summary.constants})
    addresses = [placed[constant.digest].ctypes.data for constant in summary.constants]
    task_functions = {name: kernel.address for name, kernel in kernels.items()}
    is_parallel = any(launch.tasks > 1 for launch in summary.launches)
    return Jitted(
        summary,
        _interpreter().address,
        plan_to_llvm.program(summary, task_functions, 0, addresses),
        threads=threads if is_parallel else 1,
        status_texts=abi.status_texts(summary),
        owners=(kernels, placed),
    )


def llvm_ir(module: ModuleOp) -> str:
    """A module at the llvm stage, as LLVM IR after LLVM's own passes."""
    return str(machine.optimised(module, targets.of_module(module)))


def assembly(module: ModuleOp) -> str:
    """A module at the llvm stage, as assembly for its target."""
    return machine.assembly(module, targets.of_module(module))


def _functions(module: ModuleOp) -> dict[str, func.FuncOp]:
    return {op.sym_name.data: op for op in module.ops if isinstance(op, func.FuncOp)}


def _compiled_kernels(
    module: ModuleOp, summary: plan.Summary, target: Target, lower: Lowering
) -> dict[str, jit.Function]:
    sources = _functions(module)
    for launch in summary.launches:
        source, count = sources.get(launch.kernel), len(launch.arguments)
        fits = source is not None and len(source.function_type.inputs) == count + 2
        require(fits, f"there is no kernel @{launch.kernel} that takes {count} buffers")
    names = dict.fromkeys(launch.kernel for launch in summary.launches)
    kernels = {name: found for name in names if (found := _kernels.get((name, target)))}
    if missing := [sources[name].clone() for name in names if name not in kernels]:
        lowered = ModuleOp(missing, dict(module.attributes))
        lower(lowered)
        for name, function in _functions(lowered).items():
            builder = ModuleBuilder(target)
            convert_kernel(builder, function)
            count = len(function.function_type.inputs) - 2
            task = plan_to_llvm.add_task_function(builder, name, count, "external")
            kernels[name] = _link(builder, task)
    # Each step is atomic, so threads need no lock here. At worst, two compile the same kernel.
    for name, kernel in kernels.items():
        _kernels.pop((name, target), None)
        _kernels[name, target] = kernel
    while len(_kernels) > CACHED_KERNELS:
        _kernels.popitem(last=False)
    return kernels


def _interpreter() -> jit.Function:
    """The process's one interpreter and pool. It is never freed, since workers run its code."""
    if not _interpreters:
        builder = ModuleBuilder(targets.host())
        plan_to_llvm.add_interpreter(builder, "external")
        _interpreters.append(_link(builder, plan_to_llvm.EXECUTE))
    return _interpreters[0]


_interpreters: list[jit.Function] = []


def _link(builder: ModuleBuilder, name: str) -> jit.Function:
    code = machine.object_code(ModuleOp(list(builder.symbols.values())), builder.target)
    undefined = Elf(code).undefined_symbols()
    symbols.require_known(undefined)
    return jit.Function(code, name, {name: system.function_address(name) for name in undefined})
