"""The whole file: helpers, kernels, weights, launches and the functions of the C ABI."""

import os
import textwrap
from collections.abc import Iterable, Iterator, Sized
from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ... import targets
from ...dialects import plan, signature
from ...dialects.element import describe
from ...limits import MAX_BYTES_ON_32_BITS, size_limit
from ...lowering import launch_table
from ...lowering.launch_table import Launch, Program, Run, Step
from ...lowering.launches import summarise
from ...lowering.size_program import Operation
from ...runtime.abi import UNSUPPORTED_CPU
from ...runtime.summary import Summary
from ...runtime.table import Head, Port, Slot
from .. import abi
from . import data, entry, functions, helpers, streams, threads
from .kernel import print_kernel
from .prelude import PRELUDE

_BIG_ENDIAN_TEXT = "this CPU is big-endian, and the model's weights are little-endian"
_COMMENT_WIDTH = 400

_FRAME = """\
#if PTRDIFF_MAX < {largest}
#error "This model's tensors do not fit in the address space."
#endif
#if SW_PTHREADS || defined(_OPENMP)
#define SW_MAX_THREADS {max_threads}
#else
#define SW_MAX_THREADS 1
#endif
#define SW_MAX_BUFFERS {buffers}
#define SW_AT_MOST(size) ((size) < PTRDIFF_MAX ? (sw_word)(size) : PTRDIFF_MAX)
#define SW_LIMIT SW_AT_MOST({limit})

typedef ptrdiff_t sw_word;

/* One call of the model, as one thread sees it. */
typedef struct {{
  const sw_word *table;
  const void *const *inputs;
  void *const *outputs;
  unsigned char *arena, *scratch;
}} sw_frame;
"""


def source(module: ModuleOp, name: str = "model") -> str:
    """The C file. It holds its own declarations, and so compiles without the header."""
    return "".join(_pieces(module, abi.symbol_prefix("", name)))


def export(module: ModuleOp, path: str | os.PathLike[str], name: str | None = None) -> None:
    """Write the C file, and its header beside it. `name` prefixes the symbols."""
    path, name = Path(path), abi.symbol_prefix(path, name)
    header = abi.header(summarise(module), name, targets.of_module(module))
    with abi.exporting(path, "model.c") as draft:
        abi.header_beside(draft).write_text(header, "ascii", newline="\n")
        with draft.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(_pieces(module, name))


def _pieces(module: ModuleOp, name: str) -> Iterator[str]:
    summary, target = summarise(module), targets.of_module(module)
    used = helpers.Helpers()
    numbers, kernels = _kernels(module, summary, used)
    program = launch_table.program(summary, target, numbers, 0, range(len(summary.constants)))
    sizes = [argument.bytes for launch in summary.launches for argument in launch.arguments]
    sizes.append(summary.arena_bytes + summary.scratch_bytes)
    yield "\n".join([abi.header(summary, name, target), threads.PRELUDE, PRELUDE, used.text(), ""])
    yield from kernels
    yield f"\n{data.PRELUDE}\n"
    yield _FRAME.format(
        largest=max(size for size in sizes if isinstance(size, int)),
        max_threads=abi.MAX_THREADS,
        buffers=max([1, *(len(launch.arguments) for launch in summary.launches)]),
        limit=size_limit(target.index_bits),
    )
    yield from _weights(summary)
    yield from _table(summary, program, numbers)
    yield streams.table(summary) if summary.carried else ""
    yield threads.POOL
    yield entry.functions(summary, target, name)
    yield from _texts(summary, program, name)
    manifest = abi.manifest(summary, target, name, metadata=signature.metadata(module))
    yield from data.definition("manifest", manifest.encode() + b"\0")
    yield f"\nconst char *{name}_manifest(void) {{ return (const char *)&manifest; }}\n"
    yield functions.definitions(used.callees, "static")


def _comment(text: str) -> str:
    text = abi.comment_text(text)
    return f"/* {text[:_COMMENT_WIDTH]}{'...' * (len(text) > _COMMENT_WIDTH)} */"


def _kernels(
    module: ModuleOp, summary: Summary, used: helpers.Helpers
) -> tuple[dict[str, int], list[str]]:
    """A number for each kernel that is launched; and its code, with a signature that all share."""
    defined, numbers, texts = plan.functions(module), dict[str, int](), []
    for launch in summary.launches:
        if launch.kernel not in numbers:
            number = numbers[launch.kernel] = len(numbers)
            title = _comment(": ".join(filter(None, [launch.kernel, launch.strategy])))
            buffers = "".join(f"buffers[{i}], " for i in range(len(launch.arguments)))
            texts.append(
                f"\n{title}\n{print_kernel(defined[launch.kernel], f'kernel_{number}', used)}\n"
                f"static int task_{number}"
                "(void *const *buffers, ptrdiff_t begin, ptrdiff_t end) {\n"
                f"  (void)buffers;\n  return kernel_{number}({buffers}begin, end);\n}}\n"
            )
    return numbers, texts


def _weights(summary: Summary) -> Iterator[str]:
    for position, constant in enumerate(summary.constants):
        yield f"\n{_comment(describe(constant.shape, constant.dtype))}\n"
        yield from data.definition(
            f"weights_{position}", np.ravel(constant.array).view(np.uint8).data
        )


def _table(summary: Summary, program: Program, kernels: Sized) -> Iterator[str]:
    """The table that the LLVM back end has too, with numbers for kernels and weights."""
    for record in Head, Slot, Launch, Port, Step, Run, Operation:
        prefix = f"SW_{record.__name__.upper()}"
        fields = [f"{prefix}_{field.name} = {field.value}" for field in record]
        yield f"\nenum {{\n{_wrapped(fields)}{prefix}_WORDS = {len(record)}}};\n"
    yield _array("int (*const sw_tasks[])(void *const *, ptrdiff_t, ptrdiff_t)", "task_", kernels)
    yield _array("const void *const sw_weights[]", "&weights_", summary.constants)
    yield "static const sw_word sw_program[] = {\n"
    for title, words in program.rows:
        text = _wrapped(map(_word, words)).rstrip()
        yield f"  {text} {_comment(title)}\n" if title else f"  {text}\n"
    yield "};\n\n"


def _word(word: int | str) -> str:
    if isinstance(word, str) or abs(word) <= MAX_BYTES_ON_32_BITS:
        return str(word)
    return f"{'-' * (word < 0)}SW_AT_MOST({abs(word)})"


def _array(declaration: str, prefix: str, items: Sized) -> str:
    """It ends in NULL, since C has no empty arrays."""
    return (
        f"static {declaration} = {{\n{_wrapped(f'{prefix}{i}' for i in range(len(items)))}NULL}};\n"
    )


def _wrapped(items: Iterable[object]) -> str:
    return textwrap.fill("".join(f"{item}, " for item in items), 100) + "\n"


def _texts(summary: Summary, program: Program, name: str) -> Iterator[str]:
    texts = abi.status_texts(summary, program.refusals)
    texts[UNSUPPORTED_CPU] = _BIG_ENDIAN_TEXT
    cases = []
    for status, text in enumerate(text.encode() for text in texts):
        if len(text) < data.ROW_BYTES:
            value = data.literal(text)
        else:
            yield from data.definition(f"status_{status}", text + b"\0")
            value = f"(const char *)&status_{status}"
        cases.append(f"    case {status}: return {value};\n")
    yield f"\nconst char *{name}_error(int status) {{\n  switch (status) {{\n{''.join(cases)}"
    yield f'    default: return "{abi.UNKNOWN_STATUS_TEXT}";\n  }}\n}}\n'
