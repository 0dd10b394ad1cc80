"""A graph under construction as text for people: one line for each op."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..element import describe

if TYPE_CHECKING:
    from .value import Node, Value

_SPELLED_ELEMENTS = 8


def listing(values: Sequence["Value"], outputs: Sequence["Value"]) -> str:
    """`values` are all that the outputs depend on, each after its operands."""
    names: dict[Value, str] = {}
    numbers: dict[Node, int] = {}
    several = {value.node for value in values if value.node is not None and value.position}
    inputs, lines = list[str](), list[str]()
    for value in values:
        node, type_ = value.node, describe(value.shape, value.dtype)
        if value.constant is not None:
            small = value.constant.is_loaded and value.size <= _SPELLED_ELEMENTS
            numbers_shown = " ".join(str(value.constant.array).split()) if small else ""
            names[value] = numbers_shown or f"const({type_})"
        elif node is None:
            names[value] = f"%{value.name or f'value{len(inputs)}'}"
            inputs.append(f"{names[value]}: {type_}")
        else:
            number = numbers.setdefault(node, len(numbers))
            names[value] = f"%{number}" + (f".{value.position}" if node in several else "")
            defaults = node.definition.defaults
            arguments = [names[operand] for operand in node.operands]
            arguments += [f"{k}={v!r}" for k, v in node.attributes.items() if v != defaults[k]]
            line = f"  {names[value]} = {node.definition.name}({', '.join(arguments)}) : {type_}"
            lines.append(f"{line}  # {node.source}" if node.source else line)
    returned = ", ".join(names[value] for value in outputs)
    return "\n".join([f"graph({', '.join(inputs)}):", *lines, f"  return {returned}"])
