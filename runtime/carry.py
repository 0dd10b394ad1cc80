"""Which output of a model is which input of its next call, and whether it can be."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ..errors import Error, require
from .feeds import quoted, spell
from .store import Store


@dataclass(frozen=True)
class Carried:
    """An output and an input, by number. With a `store`, the two are one piece of memory."""

    output: int
    input: int
    store: Store | None = None

    @staticmethod
    def of(output: int, input: int, store: Sequence[int] | None) -> "Carried":
        """From plain data."""
        return Carried(output, input, Store(*store) if store else None)


class Typed(Protocol):
    """An input or an output. Its shape or its type is None if that is not known."""

    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> tuple[Any, ...] | None: ...
    @property
    def dtype(self) -> Any: ...


def resolved(carry: Any, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    """A user's `carry` argument, with its patterns spelled out, in the order of the inputs."""
    carry = {} if carry is None else carry
    is_text = isinstance(carry, Mapping) and all(
        isinstance(name, str) for pair in carry.items() for name in pair
    )
    require(is_text, f"carry must be a dict of names, {{output: input}}, not {carry!r}")
    sources: dict[str, str] = {}
    for output, input_ in (pair for a, b in carry.items() for pair in _matches(a, b, outputs)):
        if output not in outputs:
            advice = "It takes {output: input}. " if output in inputs else ""
            known = f"{advice}The outputs: {quoted(outputs)}."
            raise Error(f'carry: the model has no output "{output}". {known}')
        if input_ not in inputs:
            raise Error(f'carry: the model has no input "{input_}". Its inputs: {quoted(inputs)}.')
        require(outputs.count(output) == 1, f'carry: two outputs are named "{output}". Keep one.')
        if (other := sources.setdefault(input_, output)) != output:
            raise Error(f'carry: both "{other}" and "{output}" go to input "{input_}". Keep one.')
    found: dict[str, str] = {}
    for input_ in filter(sources.__contains__, inputs):
        if (other := found.setdefault(output := sources[input_], input_)) != input_:
            raise Error(f'carry: "{output}" goes to both "{other}" and "{input_}". Keep one.')
    return found


def _matches(output: str, input_: str, outputs: Sequence[str]) -> list[tuple[str, str]]:
    """What `*` stands for in an output's name, it stands for in the input's."""
    if output in outputs or "*" not in output:
        return [(output, input_)]
    is_sound = output.count("*") == input_.count("*") == 1
    require(is_sound, f'carry: "{output}" and "{input_}" must have one * each')
    start, end = output.split("*")
    rests = [name[len(start) :] for name in outputs if name.startswith(start)]
    parts = [rest.removesuffix(end) for rest in rests if rest.endswith(end)]
    require(parts, f'carry: no output matches "{output}". The outputs: {quoted(outputs)}.')
    return [(start + part + end, input_.replace("*", part)) for part in parts]


def misfit(
    carry: Mapping[str, str],
    inputs: Iterable[Typed],
    outputs: Iterable[Typed],
    *,
    compares_extents: bool = True,
) -> str:
    """Why an output can never be its input, if that is so of one."""
    takers, givers = ({port.name: port for port in side} for side in (inputs, outputs))
    for given, taken in ((givers[output], takers[input_]) for output, input_ in carry.items()):
        fits = given.dtype is None or given.dtype == taken.dtype
        if given.shape is not None and taken.shape is not None:
            pairs = zip(given.shape, taken.shape, strict=False) if compares_extents else ()
            numbers = [(a, b) for a, b in pairs if type(a) is int and type(b) is int]
            fits &= len(given.shape) == len(taken.shape) and all(a == b for a, b in numbers)
        if not fits:
            return (
                f'carry: output "{given.name}" is {given.dtype} {spell(given.shape)}, but input '
                f'"{taken.name}" takes {taken.dtype} {spell(taken.shape)}. The types and ranks '
                "must agree, and an extent that grows must be open in the input."
            )
    return ""
