"""A module at the affine stage as a library, an object or C; and those, run where it cannot be."""

import math
import os
from dataclasses import replace
from pathlib import Path

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp

from .. import pipeline, runtime, targets
from ..backends import abi, bare_metal, c, c_functions, machine, symbols, toolchain
from ..backends.llvm_ir import stored_bytes
from ..dialects import foreign, signature
from ..dialects.array import Constant
from ..dialects.element import itemsize
from ..dialects.llvm_extras import WeightsOp
from ..dialects.plan import ALIGNMENT
from ..errors import require
from ..lowering.launches import summarise
from ..lowering.plan_to_llvm import PlanToLLVM
from ..runtime import paging, weights
from ..runtime.files import scratch
from ..runtime.formats import FORMATS, read_object
from ..runtime.image import Image, seal
from ..runtime.inventory import Inventory
from ..runtime.library import Loaded
from ..targets import SYSTEMS, System, Target
from ..targets.systems import LINUX
from .devices.board import BoardExecutable
from .devices.device import find
from .devices.emulator import emulator
from .devices.remote import RemoteExecutable


def target_for(target: Target, path: str | os.PathLike[str], system: str | None = None) -> Target:
    """The target under the system that an export is for: the one named, or else the suffix's."""
    suffix = Path(path).suffix.lower()
    require(
        target.system.library_suffix or suffix == ".o",
        f"{path}: target {target.name} has no system to load a library. Export a .o file.",
    )
    suffixes = [*dict.fromkeys(s.library_suffix for s in SYSTEMS.values() if s.library_suffix)]
    require(
        suffix in (*suffixes, ".o", ".c"),
        f"{path}: the name must end in {', '.join(suffixes)}, .o or .c",
    )
    require(
        (suffix == ".c") == (target.architecture == "c"),
        f'{path}: a .c file goes with target "c", and a library or .o with the others, but the '
        f'model was compiled for "{target.name}". Change the suffix or the target.',
    )

    def takes(candidate: System) -> bool:
        return suffix in (candidate.library_suffix, ".o", ".c")

    if system is None:
        chosen = next(filter(takes, (target.system, *SYSTEMS.values())))
    else:
        chosen = targets.system_named(system)
        endings = " or ".join(filter(None, (chosen.library_suffix, ".o")))
        require(
            takes(chosen),
            f"{path}: a file for {chosen.name} ends in {endings}. Change the suffix or the system.",
        )
    return targets.for_system(target, chosen)


def export(
    module: ModuleOp,
    path: str | os.PathLike[str],
    name: str | None = None,
    inventory: Inventory | None = None,
    system: str | None = None,
) -> None:
    """Write a module at the affine stage as a library, `.o` or `.c`, with a header beside it.

    This uses the module up. The manifest of a library or `.o` file records the `inventory`.
    """
    path, target = Path(path), target_for(targets.of_module(module), path, system)
    suffix, name = path.suffix.lower(), abi.symbol_prefix(path, name)
    if suffix == ".c":
        c.export(module, path, name)
        return
    targets.attach(module, target)
    is_library = suffix != ".o"
    has_import_library = is_library and target.system.has_import_library
    # Not under the user's name, since a compiler may read meaning into one.
    with abi.exporting(path, f"model{suffix}", has_import_library) as draft:
        header = abi.header(summary := summarise(module), name, target)
        abi.header_beside(draft).write_text(header, encoding="ascii", newline="\n")
        manifest = abi.manifest(summary, target, name, inventory, signature.metadata(module))
        _lower(module, PlanToLLVM(name, manifest=manifest))
        if is_library:
            _write_library(module, draft, path.name)
            seal(draft)
        else:
            _write_whole_object(module, draft)


def _lower(module: ModuleOp, entry_pass: PlanToLLVM) -> None:
    to_llvm, last = pipeline.cut(pipeline.steps(), "affine", "llvm")
    pipeline.run(module, [to_llvm, replace(last, pass_=entry_pass)])


def _write_library(module: ModuleOp, path: Path, file_name: str) -> None:
    """`file_name` is what programs will load it by."""
    target, object_file = targets.of_module(module), path.with_suffix(".o")
    functions = (op for op in module.ops if isinstance(op, llvm.FuncOp) and op.body.blocks)
    public = [op.sym_name.data for op in functions if op.linkage.linkage.data == "external"]
    interface = toolchain.Interface(file_name, public)
    with c_functions.objects(foreign.declared(module), target) as others:
        weight_bytes = _write_object(module, object_file)
        toolchain.link_library([object_file, *others], path, target, interface, weight_bytes)
    object_file.unlink()


def _write_whole_object(module: ModuleOp, path: Path) -> None:
    """With the user's C functions in it."""
    target = targets.of_module(module)
    with c_functions.objects(foreign.declared(module), target) as others:
        _write_object(module, own := path.with_stem("own") if others else path)
        if others:
            toolchain.join_objects([own, *others], path, target)
            own.unlink()


def _write_object(module: ModuleOp, path: Path) -> int:
    """Kernels, interpreter and C ABI, and among them the weights, whose size this gives."""
    target = targets.of_module(module)
    (blob,) = (op for op in module.ops if isinstance(op, WeightsOp))
    size, most = stored_bytes(blob), FORMATS[target.system.object_format].MOST_WEIGHT_BYTES
    require(
        size <= most,
        f"the weights take {size:,} bytes, and a file for {target.system.title} holds {most:,}. "
        "Quantise the model or split it, or compile it on the machine where it runs.",
    )
    data = machine.object_code(module, target)
    code = read_object(bare_metal.for_any_firmware(data) if target.is_microcontroller else data)
    symbols.require_known(code.undefined_symbols() - foreign.declared(module).keys(), target.system)
    frame = code.frame(size, ALIGNMENT)
    with path.open("wb") as file:
        file.write(frame.head)
        for constant, offset in zip(blob.arrays, blob.layout()[0], strict=True):
            file.seek(frame.start + offset)
            file.write(_packed(constant.data).data)
        file.truncate(file.seek(frame.end))
        file.write(frame.tail)
    paging.release()
    return size


def _packed(constant: Constant) -> weights.Placed:
    """The bytes that the model's own kernels read, if it has any, and else new ones."""
    size = math.prod(constant.shape) * itemsize(constant.dtype)
    return weights.filled({constant.key: size}, lambda _, room: constant.write(room))[constant.key]


def runnable(module: ModuleOp, threads: int, on: str | None = None) -> runtime.Executable:
    """As a library: on a device, or here if it is the C form, or else under an emulator."""
    target, summary = targets.of_module(module), summarise(module)
    if target.is_microcontroller:
        with scratch() as folder:
            export(module, object_file := folder / "model.o")
            return BoardExecutable(summary, target, object_file)
    is_c = target.architecture == "c"
    device = find(on) if on else None
    session = device or (
        None if is_c else emulator(target.name, target.architecture, target.features)
    )
    with scratch() as folder:
        # Devices and emulators run Linux.
        system = toolchain.system_of(target) if session is None else LINUX
        library = folder / f"model{system.library_suffix}"
        if is_c:
            export(module, source := folder / "model.c")
            toolchain.compile_library(source, library, device.target if device else target)
        else:
            targets.attach(module, targets.for_system(target, system))
            _lower(module, PlanToLLVM(is_tallied=bool(on)))
            _write_library(module, library, library.name)
        if session is None:
            return Loaded(summary, runtime.load(library, threads))
        return RemoteExecutable(session, Image(library.read_bytes()), threads, summary)
