"""The whole file: helpers, kernels, weights, launches and the five functions of the C ABI."""

import os
import textwrap
from collections.abc import Iterable, Iterator, Sized
from itertools import islice
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ... import targets
from ...dialects import plan
from ...dialects.element import describe
from ...lowering import launch_table
from ...lowering.launch_table import Head, Launch, Run
from ...lowering.launches import summarise
from ...runtime.abi import UNSUPPORTED_CPU
from ...runtime.summary import Summary
from .. import abi
from . import data, functions, helpers, threads
from .kernel import print_kernel
from .prelude import PRELUDE

_BIG_ENDIAN_TEXT = "this CPU is big-endian, and the model's weights are little-endian"
_COMMENT_WIDTH = 400
# C99 has no clock that every system keeps, so pauses go by multiply-adds and bytes. This many take
# a tenth of a second at 5 billion a second.
_WORK_BETWEEN_PAUSES = 500_000_000

_CALL = """\
#if PTRDIFF_MAX < {largest}
#error "This model's tensors do not fit in the address space."
#endif

/* One call of the model, as one thread sees it. */
typedef struct {{
  const void *const *inputs;
  void *const *outputs;
  unsigned char *arena, *scratch;
}} sw_call;

typedef ptrdiff_t sw_word;
"""

_SIZES = """\
#if SW_PTHREADS || defined(_OPENMP)
#define SW_MAX_THREADS {max_threads}
#else
#define SW_MAX_THREADS 1
#endif

#define SW_MAX_BUFFERS {buffers}
static const size_t sw_arena_bytes = {arena}, sw_scratch_bytes = {scratch};

"""

_ENTRY = """
static int sw_threads(int wanted) {{
  return wanted < 1 ? 1 : wanted > SW_MAX_THREADS ? SW_MAX_THREADS : wanted;
}}

size_t {name}_workspace_size(int threads) {{
  const size_t size = sw_arena_bytes + (size_t)sw_threads(threads) * sw_scratch_bytes;
  return size ? size : {alignment}; /* For 0, an allocator may give null. */
}}

/* For Python, which sees to signals between calls. This begins at launch `first`, and may pause,
 * giving minus the number of the next. With a negative `first` it runs the whole model. */
int {name}_resume(const void *const[], void *const[], void *, int, int);
int {name}_resume(
    const void *const inputs[], void *const outputs[], void *workspace, int threads, int first) {{
  const uint16_t one = 1;
  sw_call call = {{inputs, outputs, workspace, workspace}};
  int status = 0;
  if (*(const unsigned char *)&one != 1) return {unsupported};
  if (threads < 1 || (uintptr_t)workspace % {alignment}) return {bad};
{null_checks}\
  if (sw_scratch_bytes) call.scratch += sw_arena_bytes;
  threads = sw_acquire(sw_threads(threads));
  for (int i = first < 0 ? 0 : first; !status && i < sw_program[SW_LAUNCH_COUNT]; i++) {{
    const sw_word *launch = sw_program + SW_HEAD_WORDS + i * SW_LAUNCH_WORDS;
    const int parts = launch[SW_TASKS] < threads ? (int)launch[SW_TASKS] : threads;
    if (first >= 0 && i > first && sw_follows_pause[i])
      status = -i;
    else if (parts > 1 ? sw_parallel(launch, &call, parts) : sw_part(launch, &call, 0, 1))
      status = {first} + i;
  }}
  if (threads > 1) sw_let_go();
  return status;
}}

int {name}_run(const void *const inputs[], void *const outputs[], void *workspace, int threads) {{
  return {name}_resume(inputs, outputs, workspace, threads, -1);
}}

void {name}_release(void) {{ sw_stop(); }}
"""


def source(module: ModuleOp, name: str = "model") -> str:
    """The C file. It holds its own declarations, and so compiles without the header."""
    return "".join(_pieces(module, abi.symbol_prefix("", name)))


def export(module: ModuleOp, path: str | os.PathLike[str], name: str | None = None) -> None:
    """Write the C file, and its header beside it. `name` prefixes the symbols."""
    path, name = Path(path), abi.symbol_prefix(path, name)
    header = abi.header(summarise(module), name, targets.of_module(module))
    with abi.exporting(path, "model.c") as draft:
        abi.header_beside(draft).write_text(header, "ascii")
        with draft.open("w", encoding="utf-8") as file:
            file.writelines(_pieces(module, name))


def _pieces(module: ModuleOp, name: str) -> Iterator[str]:
    summary, target = summarise(module), targets.of_module(module)
    used = helpers.Helpers()
    numbers, kernels = _kernels(module, summary, used)
    sizes = [argument.bytes for launch in summary.launches for argument in launch.arguments]
    largest = max([summary.arena_bytes + summary.scratch_bytes, *sizes])
    yield "\n".join([abi.header(summary, name, target), threads.PRELUDE, PRELUDE, used.text(), ""])
    yield from kernels
    yield f"\n{data.PRELUDE}\n{_CALL.format(largest=largest)}"
    yield from _weights(summary)
    yield from _table(summary, numbers)
    yield _SIZES.format(
        arena=summary.arena_bytes,
        scratch=summary.scratch_bytes,
        max_threads=abi.MAX_THREADS,
        buffers=max([1, *(len(launch.arguments) for launch in summary.launches)]),
    )
    yield threads.POOL
    yield _entry(summary, name)
    yield from _texts(summary, target, name)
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
        yield from data.definition(f"weights_{position}", constant.array.tobytes())


def _table(summary: Summary, numbers: dict[str, int]) -> Iterator[str]:
    """The table that the LLVM back end has too, with numbers for kernels and weights."""
    positions = range(len(summary.constants))
    words = iter(launch_table.program(summary, numbers, 0, positions))

    def row(count: int, title: str) -> str:
        return f"  {''.join(f'{word}, ' for word in islice(words, count))}{_comment(title)}\n"

    spaces = Run.INPUT, Run.OUTPUT, Run.CONSTANT, Run.ARENA
    fields = {f"SW_{field.name}": field.value for field in (Head.LAUNCH_COUNT, *Launch, *spaces)}
    fields |= {"SW_HEAD_WORDS": len(Head), "SW_LAUNCH_WORDS": len(Launch)}
    yield f"\nenum {{ {', '.join(f'{name} = {value}' for name, value in fields.items())} }};\n"
    yield _array("int (*const sw_tasks[])(void *const *, ptrdiff_t, ptrdiff_t)", "task_", numbers)
    yield _array("const void *const sw_weights[]", "&weights_", positions)
    yield f"static const sw_word sw_program[] = {{\n{row(len(Head), 'The head')}"
    for launch in summary.launches:
        yield row(len(Launch), ", ".join(launch.sources) or launch.kernel)
    for number, launch in enumerate(summary.launches):
        yield row(len(launch_table.Argument) * len(launch.arguments), f"Buffers of launch {number}")
    yield f"}};\nstatic const char sw_follows_pause[] = {{\n{_wrapped(_pauses(summary))}0}};\n\n"


def _array(declaration: str, prefix: str, items: Sized) -> str:
    """It ends in NULL, since C has no empty arrays."""
    return (
        f"static {declaration} = {{\n{_wrapped(f'{prefix}{i}' for i in range(len(items)))}NULL}};\n"
    )


def _wrapped(items: Iterable[object]) -> str:
    return textwrap.fill("".join(f"{item}, " for item in items), 100) + "\n"


def _pauses(summary: Summary) -> Iterator[int]:
    """For each launch, 1 if a run may pause before it."""
    work = 0
    for launch in summary.launches:
        follows_pause = work >= _WORK_BETWEEN_PAUSES
        yield int(follows_pause)
        own_work = launch.macs + sum(argument.bytes for argument in launch.arguments)
        work = own_work if follows_pause else work + own_work


def _entry(summary: Summary, name: str) -> str:
    needed = ["workspace"] if summary.arena_bytes or summary.scratch_bytes else []
    for array, ports in ("inputs", summary.inputs), ("outputs", summary.outputs):
        if filled := [f"{array}[{i}]" for i, port in enumerate(ports) if all(port.shape)]:
            needed += array, *filled
    return _ENTRY.format(
        name=name,
        alignment=plan.ALIGNMENT,
        unsupported=UNSUPPORTED_CPU,
        bad=abi.BAD_ARGUMENT,
        first=abi.FIRST_LAUNCH_STATUS,
        null_checks="".join(f"  if (!{p}) return {abi.BAD_ARGUMENT};\n" for p in needed),
    )


def _texts(summary: Summary, target: targets.Target, name: str) -> Iterator[str]:
    texts = abi.status_texts(summary)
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
    manifest = abi.manifest(summary, target, name).encode() + b"\0"
    yield from data.definition("manifest", manifest)
    yield f"\nconst char *{name}_manifest(void) {{ return (const char *)&manifest; }}\n"
