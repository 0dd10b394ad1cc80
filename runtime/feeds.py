"""From what a caller passes to arrays that generated code may safely touch. Needs NumPy alone."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..errors import Error
from .extents import Extent
from .recycling import LEAST_BYTES, recycled

Array = NDArray[Any]
Shape = tuple[int | str | None, ...]
Shapes = tuple[tuple[int, ...], ...]

# NumPy's flags: C_CONTIGUOUS and ALIGNED, and those with WRITEABLE.
_DENSE, _WRITABLE = 0x101, 0x501
_KINDS = {"b": "bool", "i": "integer", "u": "integer", "f": "float"}


class Port(Protocol):
    """A tensor that compiled code reads or writes. An extent that is no number is open."""

    @property
    def name(self) -> str: ...

    @property
    def shape(self) -> tuple[Any, ...]: ...

    @property
    def dtype(self) -> str: ...


# A function of inputs, outputs and maybe `Calls`; and the outputs that it fills. It replaces any
# output whose shape the data decides.
Code = tuple[Callable[..., None], Sequence[Port]]


def spell(shape: Sequence[object] | None) -> str:
    if shape is None:
        return "of any rank"
    extents = ["?" if extent is None else str(extent) for extent in shape]
    has_names = any(isinstance(extent, str | Extent) for extent in shape)
    return (" x " if has_names else "x").join(extents) or "scalar"


def spell_inputs(names: Sequence[str], shapes: Shapes) -> str:
    """A run of many with one shape, as a decoder's past is, stands as its first."""
    parts = []
    for shape, group in groupby(zip(names, shapes, strict=True), key=itemgetter(1)):
        run = [f'"{name}" {spell(shape)}' for name, _ in group]
        parts += run if len(run) <= 3 else [f"{run[0]} and {len(run) - 1} more of that shape"]
    return ", ".join(parts)


def quoted(names: Collection[object]) -> str:
    return ", ".join(f'"{name}"' for name in names) or "none"


def require_names(what: str, given: object, kind: str, known: Collection[str]) -> None:
    """`given` must be a dict whose keys are all known."""
    if not isinstance(given, Mapping):
        raise Error(f"{what} must be a dict by {kind} name, not {type(given).__name__}")
    if unknown := [name for name in given if name not in known]:
        raise Error(f"the model has no {kind} {quoted(unknown)}. Its {kind}s: {quoted(known)}.")


def in_order(
    names: Sequence[str], positional: Sequence[Any], named: Mapping[str, Any]
) -> tuple[Any, ...]:
    """One value for each input, from a call's arguments."""
    if type(named) is dict and not positional and len(named) == len(names):
        try:
            return tuple([named[name] for name in names])
        except KeyError:
            pass
    require_names("the feeds", named, "input", names)
    if len(positional) > len(names):
        raise Error(f"{len(positional)} arrays are given, but the inputs are: {quoted(names)}")
    if twice := [name for name in names[: len(positional)] if name in named]:
        raise Error(f"input {quoted(twice)} is given both by position and by name")
    if missing := [name for name in names[len(positional) :] if name not in named]:
        raise Error(f"input {quoted(missing)} is missing. The inputs: {quoted(names)}.")
    return (*positional, *(named[name] for name in names[len(positional) :]))


def dense(name: str, value: Any, dtype: np.dtype[Any]) -> Array:
    """The value as an aligned, row-major array of this type: itself, if it is one already."""
    if type(value) is np.ndarray and value.dtype == dtype and value.flags.num & _DENSE == _DENSE:
        return value
    array = _as_array(name, value)
    if array.dtype != dtype and (array.size or isinstance(value, np.ndarray)):
        _check_kind(name, array, dtype)
    try:
        with np.errstate(over="raise", under="ignore", invalid="ignore"):
            return np.require(array, dtype, ["C", "A", "E"])
    except FloatingPointError:
        raise Error(f'input "{name}" holds values that do not fit in {dtype}') from None
    except MemoryError:
        raise _no_memory(f'a dense copy of input "{name}"', array.shape, dtype) from None


def _as_array(name: str, value: Any) -> Array:
    if isinstance(value, Mapping):
        raise Error(f'input "{name}" is given a dict. To name the inputs, use `model.run(feeds)`.')
    try:
        is_dlpack_only = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        return np.from_dlpack(value) if is_dlpack_only else np.asarray(value)
    except (TypeError, ValueError, RuntimeError, BufferError, MemoryError) as error:
        raise Error(f'input "{name}" cannot be read as an array: {error}') from None


def _check_kind(name: str, array: Array, dtype: np.dtype[Any]) -> None:
    kind = "f" if "float" in array.dtype.name else array.dtype.kind  # As those of `ml_dtypes`.
    if _KINDS.get(kind) != _KINDS[dtype.kind]:
        raise Error(
            f'input "{name}" must be {dtype}, and {array.dtype} is another kind of value. '
            f'If converting is what you mean, use `.astype("{dtype}")`.'
        )
    if dtype.kind in "iu" and array.size and not np.can_cast(array.dtype, dtype):
        least, most = int(array.min()), int(array.max())
        if least < np.iinfo(dtype).min or most > np.iinfo(dtype).max:
            raise Error(f'input "{name}" holds {least} to {most}, which do not fit in {dtype}')


def wrong_shape(name: str, given: Sequence[object], expected: Shape, advice: str = "") -> Error:
    if len(given) == len(expected) - 1 and expected[0] in (1, None):
        advice = " Is the batch axis missing?"
    elif len(given) > 2 and (given[0], given[-1], *given[1:-1])[1:] == expected[1:]:
        advice = " The model wants channels first."
    elif len(given) > 2 and (*given[2:], given[1]) == expected[1:]:
        advice = " The model wants channels last."
    return Error(f'input "{name}" must be {spell(expected)}, but is {spell(given)}.{advice}')


def blank(port: Port) -> Array:
    """A new array for an output. It is empty if the data decides the shape."""
    shape, dtype = (0,) if -1 in port.shape else port.shape, np.dtype(port.dtype)
    try:
        if (size := math.prod(shape) * dtype.itemsize) >= LEAST_BYTES:
            return recycled(size).view(dtype).reshape(shape)
        return np.empty(shape, dtype)
    # NumPy limits an empty array's other extents too.
    except (MemoryError, OSError, OverflowError, ValueError):
        raise _no_memory(f'output "{port.name}"', port.shape, dtype) from None


def _no_memory(what: str, shape: Sequence[int], dtype: np.dtype[Any]) -> Error:
    return Error(
        f"{what} ({dtype} {spell(shape)}) needs {math.prod(shape) * dtype.itemsize:,} bytes of "
        "memory, which cannot be had. Free some, or use smaller shapes."
    )


def destinations(
    ports: Sequence[Port], out: Mapping[str, Array], names: Sequence[str], inputs: Sequence[Array]
) -> list[Array]:
    """An array for each output: the caller's where `out` has one, or else a new one."""
    require_names("`out`", out, "output", [port.name for port in ports])
    taken = [("input", name, array) for name, array in zip(names, inputs, strict=True)]
    unused, results = dict(out), []
    for port in reversed(ports):  # Of outputs that share a name, the last is the one returned.
        if port.name not in unused or -1 in port.shape:
            results.append(blank(port))
            continue
        array = unused.pop(port.name)
        _check_destination(port.name, port, array)
        for kind, name, other in taken:
            if np.may_share_memory(array, other):  # Exact, since both are dense.
                raise Error(f'out["{port.name}"] overlaps {kind} "{name}". Give it its own memory.')
        taken.append(("output", port.name, array))
        results.append(array)
    return results[::-1]


def deliver(ports: Sequence[Port], results: list[Array], out: Mapping[str, Array]) -> None:
    """Move each output whose shape the data has decided into its array in `out`, if any."""
    for number, (port, result) in enumerate(zip(ports, results, strict=True)):
        if -1 in port.shape and port.name in out:
            _check_destination(port.name, result, out[port.name])
            results[number] = out[port.name]
            results[number][...] = result


def _check_destination(name: str, like: Port | Array, array: object) -> None:
    if not isinstance(array, np.ndarray):
        raise Error(f'out["{name}"] must be a NumPy array, not {type(array).__name__}')
    if array.shape != like.shape or array.dtype != like.dtype:
        expected, given = f"{like.dtype} {spell(like.shape)}", f"{array.dtype} {spell(array.shape)}"
        raise Error(f'out["{name}"] must be {expected}, but is {given}')
    if array.flags.num & _WRITABLE != _WRITABLE:
        fault = "strided or unaligned" if array.flags.writeable else "read-only"
        raise Error(f'out["{name}"] is {fault}. Give an array as `np.empty` makes.')
