"""The five functions of the C ABI, and the form of `run` that `load` can interrupt."""

from itertools import accumulate

from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from ...dialects.plan import ALIGNMENT
from ...runtime import abi
from ...runtime.summary import Summary
from ..llvm_builder import POINTER, Builder, ModuleBuilder
from .cpu_check import IS_SUPPORTED, add_cpu_check
from .interpreter import EXECUTE

PROGRAM = "stepwell.program"


def add_entry_points(module: ModuleBuilder, summary: Summary, name: str) -> None:
    add_cpu_check(module)
    with module.function(f"{name}_workspace_size", [i32], module.word, linkage="external") as b:
        threads = b.cast("sext", _threads(b, b.arguments[0]), b.word)
        scratch = b.op("mul", threads, summary.scratch_bytes)
        # Never 0, for which an allocator may give null.
        b.return_(b.op("add", scratch, max(summary.arena_bytes, ALIGNMENT)))
    _add_run(module, summary, name)
    with module.function(f"{name}_release", [], linkage="external") as b:
        is_supported = b.icmp("ne", b.call(IS_SUPPORTED, b.word), 0)
        with b.if_(is_supported):
            b.call("stepwell.stop", b.word)
    _add_error(module, summary, name)
    module.text("stepwell.manifest", abi.manifest(summary, module.target, name))
    with module.function(f"{name}_manifest", [], POINTER, linkage="external") as b:
        b.return_(b.address_of("stepwell.manifest"))


def _threads(b: Builder, wanted: SSAValue) -> SSAValue:
    return b.math("smin", b.math("smax", wanted, 1), abi.MAX_THREADS)


def _add_run(module: ModuleBuilder, summary: Summary, name: str) -> None:
    """Add `run`, and `resume`, which also takes the `first` of `EXECUTE`."""
    types = [*[POINTER] * 3, i32]
    with module.function("stepwell.run", [*types, i32], i32) as b:
        inputs, outputs, workspace, threads, first = b.arguments

        def refuse(condition: SSAValue, status: int = abi.BAD_ARGUMENT) -> None:
            with b.if_(condition):
                b.return_(b.constant(status, i32))

        def refuse_null(pointer: SSAValue) -> None:
            refuse(b.icmp("eq", b.cast("ptrtoint", pointer, b.word), 0))

        refuse(b.icmp("eq", b.call(IS_SUPPORTED, b.word), 0), abi.UNSUPPORTED_CPU)
        refuse(b.icmp("slt", threads, 1))
        refuse(b.icmp("ne", b.op("and", b.cast("ptrtoint", workspace, b.word), ALIGNMENT - 1), 0))
        if summary.arena_bytes or summary.scratch_bytes:
            refuse_null(workspace)
        for array, ports in ((inputs, summary.inputs), (outputs, summary.outputs)):
            if filled := [i for i, port in enumerate(ports) if all(port.shape)]:
                refuse_null(array)
            for i in filled:
                refuse_null(b.read(array, i, POINTER))
        arguments = inputs, outputs, workspace, _threads(b, threads), first
        b.return_(b.call(EXECUTE, i32, b.address_of(PROGRAM), b.null(), *arguments))
    with module.function(f"{name}_run", types, i32, linkage="external") as b:
        b.return_(b.call("stepwell.run", i32, *b.arguments, b.constant(-1, i32)))
    with module.function(f"{name}_resume", [*types, i32], i32, linkage="external") as b:
        b.return_(b.call("stepwell.run", i32, *b.arguments))


def _add_error(module: ModuleBuilder, summary: Summary, name: str) -> None:
    texts = [*abi.status_texts(summary, module.target), abi.UNKNOWN_STATUS_TEXT]
    module.text("stepwell.texts", "\0".join(texts))
    starts = accumulate((len(text.encode()) + 1 for text in texts[:-1]), initial=0)
    module.table("stepwell.text_starts", list(starts))
    with module.function(f"{name}_error", [i32], POINTER, linkage="external") as b:
        status = b.cast("zext", b.math("umin", b.arguments[0], len(texts) - 1), b.word)
        start = b.read(b.address_of("stepwell.text_starts"), status)
        b.return_(b.offset(b.address_of("stepwell.texts"), start))
