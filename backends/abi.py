"""The C ABI of an exported model, as all back ends share it: its header, names and files."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..dialects.element import describe, itemsize
from ..dialects.plan import ALIGNMENT, aligned
from ..limits import MAX_RANK
from ..lowering.launch_table import table_bytes
from ..runtime.abi import (
    MAX_THREADS,
    UNKNOWN_STATUS_TEXT,
    first_input_status,
    interrupted_status,
    manifest,
    no_memory_status,
    require_prefix,
    status_texts,
)
from ..runtime.extents import Size, is_open, product, same
from ..runtime.files import Companion, reporting, require_replaceable, scratch, staged
from ..runtime.summary import Port, Summary
from ..targets import Target
from .toolchain import import_library_beside

__all__ = [
    "MAX_THREADS",
    "UNKNOWN_STATUS_TEXT",
    "comment_text",
    "exporting",
    "header",
    "header_beside",
    "manifest",
    "status_texts",
    "symbol_prefix",
]

_RUN = """
/* The bytes of workspace that a run on this many threads needs. */
size_t {name}_workspace_size(int threads);

/* Runs the model, and returns 0 or a status. The workspace is 64-byte aligned, may hold anything
 * on entry, and serves one call at a time. With one thread, nothing is allocated. */
int {name}_run(const void *const inputs[], void *const outputs[], void *workspace, int threads);
"""

_FLOW = """
/* Each call draws its random numbers from a seed and its own number. Both start at 0. This sets
 * the seed, and the number of the next call. No call may be running. */
void {name}_seed(uint64_t seed, uint64_t next_call);

/* Makes the calls that are running return STATUS_INTERRUPTED soon. Any thread may call it, and so
 * may a signal handler. */
void {name}_interrupt(void);
"""

_STREAM = """
/* The values that calls in a row hand on. Its fields are private. It serves one thread at a time,
 * and must not be copied. There is nothing to close: release what `allocate` gave it. */
typedef struct {{
  {name}_tensor values[{name}_CARRIED_COUNT];
  struct {{ void *spare; size_t bytes, spare_bytes; }} memory[{name}_CARRIED_COUNT];
  {name}_allocate allocate;
  void *context;
}} {name}_stream;

/* Starts a stream from copies of the carried inputs. `initial` is numbered as `inputs` is, and its
 * other entries are ignored. The stream keeps `allocate` and `context`, for memory that must last
 * as long as it does: at most STREAM_BYTES, if that is defined. */
int {name}_stream_start({name}_stream *stream, const {name}_tensor initial[],
    {name}_allocate allocate, void *context);

/* As `{name}_call`, but carried entries of `inputs` are ignored, and those of `outputs` get only a
 * shape. The stream keeps nothing from this `allocate`. A call that fails changes no state. */
int {name}_stream_run({name}_stream *stream, const {name}_tensor inputs[], {name}_tensor outputs[],
    {name}_allocate allocate, void *context, int threads);

/* Fills the carried entries of `state`, which is numbered as `inputs` is, with row-major copies. */
int {name}_stream_state(const {name}_stream *stream, {name}_tensor state[],
    {name}_allocate allocate, void *context);
"""

_HEADER = """\
/* {name}: a model compiled by Stepwell for the target {target}.
 *
 * Tensors are dense, row-major and naturally aligned. A bool is one byte. An output must not
 * overlap another tensor.
 *
{ports}
 */
#ifndef STEPWELL_{name}_H
#define STEPWELL_{name}_H

#include <stddef.h>
#include <stdint.h>

/* An extent that is open has no macro, nor have the bytes that depend on one. With one thread, a
 * run needs WORKSPACE_BYTES. A call asks for at most CALL_BYTES, with each block rounded up to 64.
 * All statuses from FIRST_SHAPE up are for shapes that the model does not take. */
{macros}

#ifdef __cplusplus
extern "C" {{
#endif

/* Of `shape`, only as many extents count as the tensor's rank. */
typedef struct {{
  void *data;
  int64_t shape[{rank}];
}} {name}_tensor;

/* Gives 64-byte aligned memory, or NULL. It is called on the caller's thread, never for 0 bytes. */
typedef void *(*{name}_allocate)(void *context, size_t bytes);

/* Runs the model on inputs of the shapes given, and returns 0 or a status. It takes its workspace
 * and its outputs from `allocate`, which it may call any number of times, and frees nothing. If it
 * returns 0, it has filled in `outputs`. The data of an empty tensor may be NULL. */
int {name}_call(const {name}_tensor inputs[], {name}_tensor outputs[],
    {name}_allocate allocate, void *context, int threads);
{run}
/* Joins the worker threads; a later run starts them again. Call it before unloading. */
void {name}_release(void);

/* The text of a status. */
const char *{name}_error(int status);

/* JSON: the format's version, the target, the inputs and the outputs. */
const char *{name}_manifest(void);

#ifdef __cplusplus
}}
#endif

#endif
"""
# How every header begins, in any version.
_OUR_HEADER = re.compile(rb"/\* \w+: a model compiled by Stepwell ")


def _is_our_header(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_OUR_HEADER.match(file.read(4096)))


def _is_our_import_library(path: Path) -> bool:
    """An archive begins with the names of its symbols."""
    with path.open("rb") as file:
        start = file.read(1 << 16)
    return start.startswith(b"!<arch>") and bool(re.search(rb"__imp_\w+_manifest\0", start))


def header_beside(path: Path) -> Path:
    return path.with_suffix(".h")


_HEADER_FILE = Companion("header", header_beside, _is_our_header)
_IMPORT_LIBRARY = Companion("import library", import_library_beside, _is_our_import_library)


@contextmanager
def exporting(path: Path, draft_name: str, has_import_library: bool = False) -> Iterator[Path]:
    """Give a path to build an export at, with its companions beside it; then copy all into place.

    It is among the system's temporary files. SIGTERM unwinds the main thread only, and what another
    leaves behind should not be in the user's folder.
    """
    require_replaceable(path)
    companions = [_HEADER_FILE, _IMPORT_LIBRARY] if has_import_library else [_HEADER_FILE]
    places = {
        place: each for each in companions for place in each.places(path, [each.beside(path)])
    }
    with reporting(path), scratch() as folder:
        yield (built := folder / draft_name)
        sources = {place: each.beside(built) for place, each in places.items()} | {path: built}
        with staged(*sources) as drafts:
            for source, draft in zip(sources.values(), drafts, strict=True):
                draft.touch(source.stat().st_mode)
                shutil.copyfile(source, draft)


def symbol_prefix(path: str | os.PathLike[str], name: str | None = None) -> str:
    """The prefix of the C symbols: `name`, or else the file's stem made into an identifier."""
    if name is None:
        name = re.sub("[^A-Za-z0-9_]", "_", Path(path).stem)
        name = name if name[:1].isalpha() else f"model_{name}"
    require_prefix(name)
    return name


def comment_text(text: str) -> str:
    """Any text, made safe inside a C comment: no line break, trigraph or comment mark is left."""
    return re.sub(r"[^ -~]|[*?\\]", lambda match: f"<U+{ord(match[0]):04X}>", text)


def header(summary: Summary, name: str, target: Target) -> str:
    def lines(array: str, ports: tuple[Port, ...]) -> Iterator[str]:
        for i, port in enumerate(ports):
            type_ = comment_text(describe(port.shape, port.dtype).replace("*", "x"))
            yield f' * {array}[{i}]: "{comment_text(port.name)}", {type_}'

    carried = [f" * outputs[{c.output}] is carried to inputs[{c.input}]" for c in summary.carried]
    sides = *lines("inputs", summary.inputs), *lines("outputs", summary.outputs)
    ports = "\n".join([*sides, *carried])
    optional = _RUN * summary.has_fixed_memory + _FLOW * summary.has_flow + _STREAM * bool(carried)
    return _HEADER.format(
        name=name,
        target=comment_text(target.name),
        ports=ports,
        macros="\n".join(
            f"#define {name}_{key} {value}" for key, value in _macros(summary, target)
        ),
        rank=MAX_RANK,
        run=optional.format(name=name),
    )


def _macros(summary: Summary, target: Target) -> Iterator[tuple[str, int]]:
    for kind, ports in ("INPUT", summary.inputs), ("OUTPUT", summary.outputs):
        yield f"{kind}_COUNT", len(ports)
        for number, port in enumerate(ports):
            sizes = {f"EXTENT_{axis}": extent for axis, extent in enumerate(port.shape)}
            for key, size in {"RANK": len(port.shape), **sizes, "BYTES": _bytes(port)}.items():
                if isinstance(size, int):
                    yield f"{kind}_{number}_{key}", size
    if summary.has_fixed_memory:
        workspace = max(summary.arena_bytes, ALIGNMENT) + summary.scratch_bytes
        workspace += table_bytes(summary, target)
        yield "WORKSPACE_BYTES", workspace
        yield "CALL_BYTES", workspace + sum(aligned(int(_bytes(port))) for port in summary.outputs)
    if summary.carried:
        yield "CARRIED_COUNT", len(summary.carried)
        pairs = [(summary.inputs[c.input], summary.outputs[c.output]) for c in summary.carried]
        if all(same(a.shape, b.shape) and not is_open(*a.shape) for a, b in pairs):
            yield "STREAM_BYTES", 2 * sum(aligned(int(_bytes(port))) for port, _ in pairs)
    yield "STATUS_NO_MEMORY", no_memory_status(summary)
    if summary.has_flow:
        yield "STATUS_INTERRUPTED", interrupted_status(summary)
    yield "STATUS_FIRST_SHAPE", first_input_status(summary)


def _bytes(port: Port) -> Size:
    return product(port.shape) * itemsize(port.dtype)
