"""A graph of Core ATen ops as plain Python values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

# These are computed in float32.
HALVES = "float16", "bfloat16"
_ASSERTIONS = "_assert_scalar", "_assert_async", "_assert_async.msg"


def held(dtype: str) -> str:
    """The type of the values that stand for one of PyTorch's."""
    return "float32" if dtype in HALVES else dtype


@dataclass(frozen=True)
class Name:
    """An argument that is another node's result."""

    text: str


@dataclass(frozen=True, eq=False)
class Node:
    """`arguments` are in the order of the op's schema, but for those of `tracing.IGNORED`.

    `dtype` is that of its first result, and `common` the one in which it compares two operands.
    `label` is the layer whose weights it reads, or else its own name.
    """

    name: str
    label: str
    op: str
    arguments: tuple[Any, ...]
    dtype: str
    common: str = ""
    has_several: bool = False


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Any, ...]

    def needed(self, results: Iterable[Any]) -> list[Node]:
        """With the assertions, and what those need."""
        wanted, needed = {x.text for x in within(tuple(results)) if isinstance(x, Name)}, []
        for node in reversed(self.nodes):
            if node.name in wanted or node.op in _ASSERTIONS:
                wanted.update(x.text for x in within(node.arguments) if isinstance(x, Name))
                needed.append(node)
        return needed[::-1]


@dataclass(frozen=True)
class Port:
    """An input or an output: its name, its node's name in the graph, and PyTorch's type for it.

    An input has the `shape` that it was traced at, where a symbolic integer has None. `formulas`
    are those of its open extents, by axis.
    """

    name: str
    node: str
    dtype: str
    shape: tuple[int, ...] | None = None
    formulas: tuple[tuple[int, str], ...] = ()


def within(argument: Any) -> Iterator[Any]:
    if isinstance(argument, tuple):
        for each in argument:
            yield from within(each)
    else:
        yield argument
