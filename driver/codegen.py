"""From a module of kernels to code: in this process, or in a file."""

import os
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from .. import runtime, targets
from ..backends import abi, c, c_functions, driver, jit, machine, symbols, toolchain
from ..backends.llvm_ir import WEIGHTS_SECTION
from ..dialects import foreign, plan
from ..dialects.llvm_extras import WeightsOp
from ..errors import require
from ..lowering import plan_to_llvm
from ..lowering.affine_to_llvm import convert_kernel
from ..lowering.llvm_builder import ModuleBuilder
from ..runtime import system, weights
from ..runtime.elf import Elf
from ..runtime.emulator import Emulated, emulator_command
from ..runtime.files import scratch
from ..runtime.image import seal
from ..runtime.library import Loaded
from ..targets import Target
from .linked import Linked, shared_interpreter

Lowering = Callable[[ModuleOp], None]

# A kernel holds a few pages of memory. One that is evicted lives on while an executable uses it.
CACHED_KERNELS = 1024
_kernels: OrderedDict[tuple[str, Target], jit.Function] = OrderedDict()
_c_addresses: dict[str, int] = {}


def build(module: ModuleOp, *, threads: int, lower: Lowering) -> runtime.Executable:
    """Compile a module at the loop stage, and leave it as it is.

    A kernel's name must be a digest of its content: one that was compiled before is not compiled
    again. `lower` takes a module of one kernel to the affine stage, in place. Code that this CPU
    cannot run goes to an emulator, and target `c` to a C compiler.
    """
    target, summary = targets.of_module(module), plan.summarise(module)
    threads = min(threads, abi.MAX_THREADS)
    if not targets.runs_on_host(target):
        build_whole = _build_c if target.architecture == "c" else _build_emulated
        return build_whole(module.clone(), lower, threads)
    kernels = _compiled_kernels(module, summary, target, lower)
    placed = weights.place({constant.digest: constant.array for constant in summary.constants})
    digests = [constant.digest for constant in summary.constants]
    return Linked(
        summary,
        shared_interpreter(_interpreter),
        plan_to_llvm.program(summary, {name: name for name in kernels}, 0, digests),
        kernels,
        placed,
        status_texts=abi.status_texts(summary),
        threads=threads,
    )


def export(module: ModuleOp, path: str | os.PathLike[str], name: str | None = None) -> None:
    """Write a module at the affine stage as `.so`, `.o` or `.c`, with a header beside it."""
    path, target = Path(path), targets.of_module(module)
    suffix = path.suffix.lower()
    require(suffix in (".so", ".o", ".c"), f"{path}: the name must end in .so, .o or .c")
    require(
        (suffix == ".c") == (target.architecture == "c"),
        f'{path}: a .c file goes with target "c", and .so and .o with the others, but the model '
        f'was compiled for "{target.name}". Change the suffix or the target.',
    )
    name = abi.symbol_prefix(path, name)
    if suffix == ".c":
        c.export(module, path, name)
        return
    # Not under the user's name, since a compiler may read meaning into one.
    with abi.exporting(path, f"model{suffix}") as draft:
        header = abi.header(plan.summarise(module), name, target)
        abi.header_beside(draft).write_text(header, encoding="ascii")
        object_file = draft.with_suffix(".o")
        object_file.write_bytes(_whole_object(module, name))
        if suffix == ".so":
            toolchain.link_library(object_file, draft, target)
            seal(draft)


def llvm_ir(module: ModuleOp) -> str:
    """A module at the llvm stage, as LLVM IR after LLVM's own passes."""
    return str(machine.optimised(module, targets.of_module(module)))


def assembly(module: ModuleOp) -> str:
    """A module at the llvm stage, as assembly for its target."""
    return machine.assembly(module, targets.of_module(module))


def _whole_object(module: ModuleOp, name: str) -> bytearray:
    """Kernels, interpreter, C ABI and weights, as one object file."""
    builder, main = ModuleBuilder(targets.of_module(module)), plan.main_function(module)
    for function in _functions(module).values():
        if function is not main:
            convert_kernel(builder, function)
    whole = ModuleOp([main.clone(), *builder.symbols.values()], dict(module.attributes))
    plan_to_llvm.PlanToLLVM(name).apply(Context(), whole)
    code = bytearray(machine.object_code(whole, builder.target))
    elf, callees = Elf(code), foreign.declared(whole)
    symbols.require_known(elf.undefined_symbols() - callees.keys())
    (blob,) = (op for op in whole.ops if isinstance(op, WeightsOp))
    section, (offsets, size) = elf.section(WEIGHTS_SECTION), blob.layout()
    assert section is not None
    assert section.size >= size
    for constant, offset in zip(blob.arrays, offsets, strict=True):
        array = constant.data.array
        np.ndarray(array.shape, array.dtype, code, section.offset + offset)[...] = array
    return c_functions.joined(code, callees, builder.target) if callees else code


def _build_c(module: ModuleOp, lower: Lowering, threads: int) -> runtime.Executable:
    lower(module)
    with scratch() as folder:
        source, library = folder / "model.c", folder / "model.so"
        export(module, source)
        toolchain.compile_library(source, library, targets.of_module(module))
        return Loaded(plan.summarise(module), runtime.load(library, threads))


def _build_emulated(module: ModuleOp, lower: Lowering, threads: int) -> runtime.Executable:
    target = targets.of_module(module)
    emulator = emulator_command(target.name, target.architecture, target.features)

    def link(program: Path) -> None:
        source, object_file = program.with_name("driver.c"), program.with_name("model.o")
        source.write_text(driver.SOURCE)
        export(module, object_file)
        toolchain.link_program([source, object_file], program, target)

    lower(module)
    return Emulated(plan.summarise(module), emulator, link, threads)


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
    made: list[tuple[str, str, ModuleOp]] = []

    def converted(name: str) -> ModuleOp:
        lower(lowered := ModuleOp([sources[name].clone()], dict(module.attributes)))
        builder, function = ModuleBuilder(target), _functions(lowered)[name]
        convert_kernel(builder, function)
        count = len(function.function_type.inputs) - 2
        task = plan_to_llvm.add_task_function(builder, name, count, "external")
        made.append((name, task, ModuleOp(list(builder.symbols.values()))))
        return made[-1][-1]

    codes = machine.object_codes(map(converted, [n for n in names if n not in kernels]), target)
    for (name, task, own), code in zip(made, codes, strict=True):
        kernels[name] = _link(code, task, _loaded_c(foreign.declared(own), target))
    # Each step is atomic, so threads need no lock here. At worst, two compile the same kernel.
    for name, kernel in kernels.items():
        _kernels.pop((name, target), None)
        _kernels[name, target] = kernel
    while len(_kernels) > CACHED_KERNELS:
        _kernels.popitem(last=False)
    return kernels


def _interpreter() -> jit.Function:
    builder = ModuleBuilder(targets.host())
    plan_to_llvm.add_interpreter(builder, "external")
    code = machine.object_code(ModuleOp(list(builder.symbols.values())), builder.target)
    return _link(code, plan_to_llvm.EXECUTE, {})


def _link(code: bytes, name: str, own: dict[str, int]) -> jit.Function:
    undefined = Elf(code).undefined_symbols() - own.keys()
    symbols.require_known(undefined)
    imports = {name: system.function_address(name) for name in undefined}
    return jit.Function(code, name, imports | own)


def _loaded_c(callees: dict[str, foreign.Callee], target: Target) -> dict[str, int]:
    """The addresses of users' C functions. A symbol is a digest, so each is built once."""
    if new := {symbol: c for symbol, c in callees.items() if symbol not in _c_addresses}:
        with c_functions.library(new, target) as library:
            _c_addresses.update(system.library_addresses(library, new))
    return {symbol: _c_addresses[symbol] for symbol in callees}
