"""Calling the ops of a graph that a `.pt2` file holds as JSON. Only listed kinds can be called."""

import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._export.serde import serialize

from ...errors import Error, require
from ...limits import MAX_NESTING, check_node_count

ENUMS = {
    "as_scalar_type": serialize._SERIALIZE_TO_TORCH_DTYPE,
    "as_layout": serialize._SERIALIZE_TO_TORCH_LAYOUT,
    "as_memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT,
}
# JSON may hold anything under any kind.
_PLAIN: dict[str, Callable[[Any], Any]] = {
    "as_int": operator.index,
    "as_ints": lambda row: [*map(operator.index, row)],
    "as_int_lists": lambda rows: [[*map(operator.index, row)] for row in rows],
    "as_bool": bool,
    "as_bools": lambda row: [*map(bool, row)],
    "as_float": float,
    "as_floats": lambda row: [*map(float, row)],
    "as_device": lambda _: torch.device("cpu"),
}
_LISTS = "as_tensors", "as_optional_tensors", "as_sym_ints", "as_sym_bools", "as_sym_floats"
_ATEN = re.compile(r"torch\.ops\.aten\.(\w+)\.(\w+)", re.ASCII)
_WITH_EFFECTS = "_print", "from_file"
_OPERATORS = "abs add and_ eq floordiv ge getitem gt le lt mod mul ne neg or_ pos pow sub truediv"
_SYMBOLIC = "sym_float sym_int sym_ite sym_max sym_min sym_not sym_sum _sym_sqrt"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _OPERATORS.split()},
    **{f"math.{name}": getattr(math, name) for name in ("ceil", "floor", "trunc")},
    **{f"torch.{name}": getattr(torch, name) for name in _SYMBOLIC.split()},
    "builtins.round": round,
}


def _with_autocast(*arguments: Any) -> Any:
    _, dtype, is_enabled, _, function, *operands = arguments
    with torch.autocast("cpu", dtype, is_enabled):
        return function(*operands)


def _cond(test: Any, then: Any, otherwise: Any, operands: Any) -> Any:
    return torch.ops.higher_order.cond(test, then, otherwise, (*operands,))


def _while_loop(test: Any, body: Any, carried: Any, fixed: Any) -> Any:
    loop = torch.ops.higher_order.while_loop
    return loop(lambda *given: test(*given)[0], body, (*carried,), (*fixed,))


_HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "wrap_with_autocast": _with_autocast,
    "wrap_with_set_grad_enabled": lambda _, function, *operands: function(*operands),
}
_FUNCTIONS |= {f"torch.ops.higher_order.{name}": each for name, each in _HIGHER_ORDER.items()}


def _target(name: str) -> Any:
    """An op of ATen's that is for tensors. Others, such as `save`, are TorchScript's own."""
    if (found := _ATEN.fullmatch(name)) and found[1] not in _WITH_EFFECTS:
        op: Any = getattr(getattr(torch.ops.aten, found[1], None), found[2], None)
        if isinstance(op, torch._ops.OpOverload) and torch._C._dispatch_has_kernel(op.name()):
            return op
    require(name in _FUNCTIONS, f"its op {name} is not supported")
    return _FUNCTIONS[name]


def _with_texts(target: Any, inputs: Sequence[Any], values: Sequence[Any]) -> Iterator[Any]:
    """Text goes only where an op's schema has it: SymPy would run it, if it stood for a number."""
    schema = target._schema.arguments if isinstance(target, torch._ops.OpOverload) else []
    texts = {(n, a.name) for n, a in enumerate(schema) if str(a.type) in ("str", "Optional[str]")}
    for place, (given, value) in enumerate(zip(inputs, values, strict=True)):
        is_named = given.get("kind") == 2
        is_text = any(name == given["name"] if is_named else n == place for n, name in texts)
        yield str(given["arg"]["as_string"]) if is_text and "as_string" in given["arg"] else value


def only(union: Mapping[str, Any]) -> tuple[str, Any]:
    ((kind, value),) = union.items()
    return kind, value


def name_of(argument: Mapping[str, Any]) -> str | None:
    """That of the tensor or the symbolic number which it stands for."""
    kind, value = only(argument)
    if kind in ("name", "as_name"):
        return str(value)
    return name_of(value) if kind == "as_tensor" or kind.startswith("as_sym_") else None


class Replay:
    """Calls the ops of a graph, as a file has it."""

    def __init__(self) -> None:
        self._nodes = 0

    def run(self, graph: Mapping[str, Any], depth: int, *arguments: Any) -> tuple[Any, ...]:
        require(depth < MAX_NESTING // 2, "its branches nest too deep")
        values = dict(zip(map(name_of, graph["inputs"]), arguments, strict=True))
        value = partial(self._value, values, depth)
        self._nodes += len(graph["nodes"])
        check_node_count(self._nodes)
        for node in graph["nodes"]:
            target, inputs = _target(node["target"]), node["inputs"]
            inputs = sorted(inputs, key=lambda a: a.get("kind") == 2)
            given = [*_with_texts(target, inputs, [value(a["arg"]) for a in inputs])]
            names = [a["name"] for a in inputs if a.get("kind") == 2]
            count = len(given) - len(names)
            made = target(*given[:count], **dict(zip(names, given[count:], strict=True)))
            outputs = node["outputs"]
            if len(outputs) == 1 and (kind := only(outputs[0]))[0] in _LISTS:
                outputs = kind[1]
            results = made if isinstance(made, list | tuple) else [made]
            values.update(zip(map(name_of, outputs), results, strict=False))
        return tuple(map(value, graph["outputs"]))

    def _value(self, values: Mapping[Any, Any], depth: int, argument: Mapping[str, Any]) -> Any:
        (kind, value), inner = only(argument), partial(self._value, values, depth)
        if kind in ("name", "as_name"):
            return values[value]
        if kind in _LISTS:
            return [*map(inner, value)]
        if kind in _PLAIN or kind in ENUMS:
            return ENUMS[kind][value] if kind in ENUMS else _PLAIN[kind](value)
        match kind:
            case "as_tensor" | "as_optional_tensor" | "as_sym_int" | "as_sym_bool" | "as_sym_float":
                return inner(value)
            case "as_none" | "as_string" | "as_strings":
                return None
            case "as_graph":
                return partial(self.run, value["graph"], depth + 1)
        raise Error(f"an argument of the kind {kind.removeprefix('as_')} is not supported")
