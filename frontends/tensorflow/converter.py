"""The table of converters, and what one sees of its node."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...dialects.graph import Value
from ...dialects.graph.value import post_order, symbols_in
from ...errors import Error, require
from ..common.known import Known
from ..common.table import Converter, Table
from ..common.walk import Walk
from ..source import NeedsValues

# These only repeat the types or the number of the operands, or steer gradients and GPUs.
_REDUNDANT = {
    *("N", "T", "U", "Index", "TI", "Ta", "Tb", "Taxis", "Tblock_shape", "Tcrops", "Tdim", "Tidx"),
    *("Tindices", "Tk", "Tlen", "Tmultiples", "Tpaddings", "Tparams", "Tperm", "Tshape", "SrcT"),
    *("grad_a", "grad_b", "grad_x", "grad_y", "use_cudnn_on_gpu"),
}
_REQUIRED: Any = object()


class Attributes:
    """A node's attributes. One that its converter never asks for is an error."""

    def __init__(self, values: Mapping[str, Any], walk: Walk) -> None:
        self._values, self.walk = values, walk
        self.unread = set(values) - _REDUNDANT

    def __call__(self, name: str, default: Any = _REQUIRED) -> Any:
        self.unread.discard(name)
        if name not in self._values and default is _REQUIRED:
            raise Error(f'the attribute "{name}" is missing')
        return self._values.get(name, default)

    def choice(self, name: str, *options: Any) -> Any:
        """One of the options; by default the first."""
        value = self(name, options[0])
        if value not in options:
            raise Error(f"{name} is {value!r}, but must be {' or '.join(map(repr, options))}")
        return value

    def ignore(self, *names: str) -> None:
        self.unread.difference_update(names)


# Each is `converter(attributes, *operands)`, and gives a result or several.
CONVERTERS = Table()
converts = CONVERTERS.converts


def converted(op: str, attributes: Attributes, operands: Sequence[Value]) -> Sequence[Value]:
    made = CONVERTERS[op](attributes, *operands)
    unread = ", ".join(f'"{name}"' for name in sorted(attributes.unread))
    require(not unread, f"the attribute {unread} is not supported")
    return [made] if isinstance(made, Value) else made


def plainly(function: Callable[..., Value]) -> Converter:
    """The converter of an op with no attributes."""
    return lambda _, *operands: function(*operands)


def numbers(value: Value) -> Any:
    """An operand that must be known now, such as a shape, as Python numbers or open extents."""
    leaves = post_order([value])
    if inputs := [leaf.name for leaf in leaves if leaf.name is not None]:
        raise NeedsValues(inputs)
    if not any(leaf.node and symbols_in(leaf.node.attributes) for leaf in leaves):
        return Known().array(value).tolist()
    items = Known().numbers(value)
    for extent in map(int, reversed(value.shape[1:])):
        items = [items[start : start + extent] for start in range(0, len(items), extent)]
    return items if value.rank else items[0]
