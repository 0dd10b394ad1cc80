"""The whole file: helpers, kernels, weights, launches and the five functions of the C ABI."""

import os
from collections.abc import Iterator
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ... import targets
from ...dialects import plan
from ...dialects.element import describe
from ...lowering.launches import summarise
from ...runtime.abi import UNSUPPORTED_CPU
from ...runtime.summary import Argument, Summary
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
"""

_SIZES = """\
#if SW_PTHREADS || defined(_OPENMP)
#define SW_MAX_THREADS {max_threads}
#else
#define SW_MAX_THREADS 1
#endif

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
  for (int i = first < 0 ? 0 : first; !status && sw_launches[i].function; i++) {{
    const sw_launch *launch = &sw_launches[i];
    const int parts = launch->tasks < threads ? (int)launch->tasks : threads;
    if (first >= 0 && i > first && launch->follows_pause)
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
    names, kernels = _kernels(module, summary, used)
    sizes = [argument.bytes for launch in summary.launches for argument in launch.arguments]
    largest = max([summary.arena_bytes + summary.scratch_bytes, *sizes])
    yield "\n".join([abi.header(summary, name, target), threads.PRELUDE, PRELUDE, used.text(), ""])
    yield from kernels
    yield f"\n{data.PRELUDE}\n{_CALL.format(largest=largest)}"
    yield from _weights(summary)
    yield from _launches(summary, names)
    yield _SIZES.format(
        arena=summary.arena_bytes, scratch=summary.scratch_bytes, max_threads=abi.MAX_THREADS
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
) -> tuple[dict[str, str], list[str]]:
    """The C name of each kernel that is launched, and their definitions."""
    defined = plan.functions(module)
    names: dict[str, str] = {}
    texts = []
    for launch in summary.launches:
        if launch.kernel not in names:
            name = names[launch.kernel] = f"kernel_{len(names)}"
            title = _comment(": ".join(filter(None, [launch.kernel, launch.strategy])))
            texts.append(f"\n{title}\n{print_kernel(defined[launch.kernel], name, used)}\n")
    return names, texts


def _weights(summary: Summary) -> Iterator[str]:
    arguments = [argument for launch in summary.launches for argument in launch.arguments]
    for position in sorted({a.position for a in arguments if a.space == "constant"}):
        constant = summary.constants[position]
        yield f"\n{_comment(describe(constant.shape, constant.dtype))}\n"
        yield from data.definition(f"weights_{position}", constant.array.tobytes())


def _argument(argument: Argument) -> str:
    if argument.space in ("input", "output"):  # The caller need not give an empty tensor.
        return f"call->{argument.space}s[{argument.position}]" if argument.bytes else "NULL"
    if argument.space == "constant":
        return f"(const void *)&weights_{argument.position}"
    return f"(void *)(call->{argument.space} + {argument.position})" if argument.bytes else "NULL"


def _launches(summary: Summary, names: dict[str, str]) -> Iterator[str]:
    for i, launch in enumerate(summary.launches):
        arguments = [*map(_argument, launch.arguments), "begin, end"]
        unused = "" if any("call" in argument for argument in arguments) else "  (void)call;\n"
        listed = ",\n      ".join(arguments)
        yield (
            f"\n{_comment(', '.join(launch.sources) or launch.kernel)}\n"
            f"static int launch_{i}(const sw_call *call, ptrdiff_t begin, ptrdiff_t end) {{\n"
            f"{unused}  return {names[launch.kernel]}(\n      {listed});\n}}\n"
        )
    yield (
        "\ntypedef struct {\n  int (*function)(const sw_call *, ptrdiff_t, ptrdiff_t);\n"
        "  ptrdiff_t tasks;\n  int follows_pause;\n} sw_launch;\n\n"
        "static const sw_launch sw_launches[] = {\n"
    )
    work = 0
    for i, launch in enumerate(summary.launches):
        follows_pause = work >= _WORK_BETWEEN_PAUSES
        yield f"  {{launch_{i}, {launch.tasks}, {follows_pause:d}}},\n"
        own_work = launch.macs + sum(argument.bytes for argument in launch.arguments)
        work = own_work if follows_pause else work + own_work
    yield "  {NULL, 0, 0},\n};\n\n"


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
