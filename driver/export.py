"""A module at the affine stage as a library, an object or C; and those, run where it cannot be."""

import math
import os
from dataclasses import replace
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from .. import pipeline, runtime, targets
from ..backends import abi, c, c_functions, machine, symbols, toolchain
from ..backends.toolchain import WEIGHTS_SECTION
from ..dialects import foreign, signature
from ..dialects.array import Constant
from ..dialects.element import itemsize
from ..dialects.llvm_extras import WeightsOp
from ..dialects.plan import aligned
from ..errors import require
from ..lowering.launches import summarise
from ..lowering.plan_to_llvm import PlanToLLVM
from ..runtime import paging, weights
from ..runtime.elf import Elf
from ..runtime.files import scratch
from ..runtime.image import Image, seal
from ..runtime.inventory import Inventory
from ..runtime.library import Loaded
from .devices.device import find
from .devices.emulator import emulator
from .devices.remote import RemoteExecutable


def export(
    module: ModuleOp,
    path: str | os.PathLike[str],
    name: str | None = None,
    inventory: Inventory | None = None,
) -> None:
    """Write a module at the affine stage as `.so`, `.o` or `.c`, with a header beside it.

    This uses the module up. The manifest of a `.so` or `.o` file records the `inventory`.
    """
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
        header = abi.header(summary := summarise(module), name, target)
        abi.header_beside(draft).write_text(header, encoding="ascii")
        object_file = draft.with_suffix(".o")
        manifest = abi.manifest(summary, target, name, inventory, signature.metadata(module))
        weight_bytes = _write_object(module, PlanToLLVM(name, manifest=manifest), object_file)
        if suffix == ".so":
            toolchain.link_library(object_file, draft, target, weight_bytes)
            object_file.unlink()
            seal(draft)


def _write_object(whole: ModuleOp, entry_pass: PlanToLLVM, path: Path) -> int:
    """Kernels, interpreter and C ABI, and after them the weights, whose size this gives."""
    target = targets.of_module(whole)
    to_llvm, last = pipeline.cut(pipeline.steps(), "affine", "llvm")
    pipeline.run(whole, [to_llvm, replace(last, pass_=entry_pass)])
    code, callees = machine.object_code(whole, target), foreign.declared(whole)
    symbols.require_known(Elf(code).undefined_symbols() - callees.keys())
    if callees:
        code = c_functions.joined(code, callees, target)
    (blob,) = (op for op in whole.ops if isinstance(op, WeightsOp))
    elf, start, (offsets, size) = Elf(code), aligned(len(code)), blob.layout()
    stub = elf.section(WEIGHTS_SECTION)
    assert stub is not None
    size = max(size, stub.size)
    with path.open("wb") as file:
        file.write(elf.moved(stub, start, size))
        for constant, offset in zip(blob.arrays, offsets, strict=True):
            file.seek(start + offset)
            file.write(_packed(constant.data).data)
        file.truncate(start + size)
    paging.release()
    return size


def _packed(constant: Constant) -> weights.Placed:
    """The bytes that the model's own kernels read, if it has any, and else new ones."""
    size = math.prod(constant.shape) * itemsize(constant.dtype)
    return weights.filled({constant.key: size}, lambda _, room: constant.write(room))[constant.key]


def runnable(module: ModuleOp, threads: int, on: str | None = None) -> runtime.Executable:
    """As a library: on a device, or here if it is the C form, or else under an emulator."""
    target, summary = targets.of_module(module), summarise(module)
    is_c = target.architecture == "c"
    device = find(on) if on else None
    session = device or (
        None if is_c else emulator(target.name, target.architecture, target.features)
    )
    with scratch() as folder:
        library = folder / "model.so"
        if is_c:
            export(module, source := folder / "model.c")
            toolchain.compile_library(source, library, device.target if device else target)
        else:
            object_file = folder / "model.o"
            weight_bytes = _write_object(module, PlanToLLVM(is_tallied=bool(on)), object_file)
            toolchain.link_library(object_file, library, target, weight_bytes)
        if session is None:
            return Loaded(summary, runtime.load(library, threads))
        return RemoteExecutable(session, Image(library.read_bytes()), threads, summary)
