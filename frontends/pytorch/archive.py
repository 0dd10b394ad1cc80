"""A `.pt2` file, read as data.

`torch.export.load` unpickles parts of a file, and evaluates its formulas, guards and names as
Python. Here its graph is replayed on ATen's ops alone, and traced again with tensors that hold no
values.
"""

import io
import json
import math
import operator
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch._export.serde import serialize

from ...errors import Error, require
from ...limits import MAX_NESTING, MAX_TEXT_BYTES, check_node_count, check_tensor
from . import tracing
from .program import Conditions, Program

DAMAGED = "The file is damaged or cut short. Save or copy it again."
_SCHEMA = 8
_SAVE_AGAIN = "Save it with `torch.export.save`, in the PyTorch that is installed here."
# A file is not compressed unless someone has packed it again.
_MOST_GROWTH = 64
_FAULTS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, MemoryError),
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
)
_ENUMS = {
    "as_scalar_type": serialize._SERIALIZE_TO_TORCH_DTYPE,
    "as_layout": serialize._SERIALIZE_TO_TORCH_LAYOUT,
    "as_memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT,
}
_PLAIN = "as_int", "as_ints", "as_int_lists", "as_bool", "as_bools", "as_string", "as_strings"
_LISTS = "as_tensors", "as_optional_tensors", "as_sym_ints", "as_sym_bools", "as_sym_floats"
_ATEN = re.compile(r"torch\.ops\.aten\.(\w+)\.(\w+)", re.ASCII)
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


def _first(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *given: function(*given)[0]


_HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    "cond": lambda test, *rest: torch.ops.higher_order.cond(test, *rest[:2], (*rest[2],)),
    "while_loop": lambda test, body, carried, fixed: torch.ops.higher_order.while_loop(
        _first(test), body, (*carried,), (*fixed,)
    ),
    "wrap_with_autocast": _with_autocast,
    "wrap_with_set_grad_enabled": lambda _, function, *operands: function(*operands),
}
_FUNCTIONS |= {f"torch.ops.higher_order.{name}": each for name, each in _HIGHER_ORDER.items()}


def _target(name: str) -> Callable[..., Any]:
    """An op of ATen's that computes a tensor or asserts. Some others read files or print."""
    if found := _ATEN.fullmatch(name):
        op = getattr(getattr(torch.ops.aten, found[1], None), found[2], None)
        is_op = isinstance(op, torch._ops.OpOverload) and found[1] != "from_file"
        is_dispatched = is_op and torch._C._dispatch_has_kernel(op.name())  # type: ignore[union-attr]
        if (is_dispatched and "print" not in found[1]) or (is_op and found[1].startswith("sym_")):
            return op  # type: ignore[return-value]
    require(name in _FUNCTIONS, f"its op {name} is not supported")
    return _FUNCTIONS[name]


def _only(union: Mapping[str, Any]) -> tuple[str, Any]:
    ((kind, value),) = union.items()
    return kind, value


def _name(argument: Mapping[str, Any]) -> str | None:
    """That of the tensor or the symbolic number which it stands for."""
    kind, value = _only(argument)
    if kind in ("name", "as_name"):
        return str(value)
    return _name(value) if kind == "as_tensor" or kind.startswith("as_sym_") else None


class _Replay:
    """Calls the ops of a graph, as a file has it."""

    def __init__(self) -> None:
        self._nodes = 0

    def run(self, graph: Mapping[str, Any], depth: int, *arguments: Any) -> tuple[Any, ...]:
        require(depth < MAX_NESTING // 2, f"its branches nest too deep. {DAMAGED}")
        values = dict(zip(map(_name, graph["inputs"]), arguments, strict=True))
        value = partial(self._value, values, depth)
        self._nodes += len(graph["nodes"])
        check_node_count(self._nodes)
        for node in graph["nodes"]:
            given = [(a["name"], value(a["arg"]), a.get("kind") == 2) for a in node["inputs"]]
            positional = [x for _, x, is_named in given if not is_named]
            made = _target(node["target"])(*positional, **{k: x for k, x, named in given if named})
            outputs = node["outputs"]
            if len(outputs) == 1 and (kind := _only(outputs[0]))[0] in _LISTS:
                outputs = kind[1]
            results = made if isinstance(made, list | tuple) else [made]
            values.update(zip(map(_name, outputs), results, strict=False))
        return tuple(map(value, graph["outputs"]))

    def _value(self, values: Mapping[Any, Any], depth: int, argument: Mapping[str, Any]) -> Any:
        (kind, value), inner = _only(argument), partial(self._value, values, depth)
        if kind in ("name", "as_name"):
            return values[value]
        if kind in _LISTS:
            return [*map(inner, value)]
        if kind in _PLAIN or kind in _ENUMS:
            return _ENUMS[kind][value] if kind in _ENUMS else value
        match kind:
            case "as_tensor" | "as_optional_tensor" | "as_sym_int" | "as_sym_bool" | "as_sym_float":
                return inner(value)
            case "as_none":
                return None
            case "as_float":
                return float(value)
            case "as_floats":
                return [*map(float, value)]
            case "as_device":
                return torch.device("cpu")
            case "as_graph":
                return partial(self.run, value["graph"], depth + 1)
        raise Error(f"an argument of the kind {kind.removeprefix('as_')} is not supported")


def _hint(size: Mapping[str, Any]) -> int:
    kind, value = _only(size)
    return operator.index(value) if kind == "as_int" else _hint(value["hint"])


def _formulas(sizes: Sequence[Mapping[str, Any]]) -> tuple[tuple[int, str], ...]:
    return tuple((a, str(s["as_expr"]["expr_str"])) for a, s in enumerate(sizes) if "as_expr" in s)


class _Archive:
    def __init__(self, data: bytes | memoryview) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        self._members = {each.filename.partition("/")[2]: each for each in self._zip.infolist()}
        self._room, self._storages = _MOST_GROWTH * len(data), dict[str, Any]()
        models = [name for name in self._members if re.fullmatch(r"models/[^/]+\.json", name)]
        if not models:
            raise Error(_what_else(self._members))
        several = f"it holds {len(models)} programs. Save the one that you want by itself."
        require(len(models) == 1, several)
        self._stem = models[0].removeprefix("models/").removesuffix(".json")
        self.model = self._json(models[0])
        version = self.model["schema_version"]["major"]
        require(version == _SCHEMA, f"its format has version {version}. {_SAVE_AGAIN}")
        is_little = "byteorder" not in self._members or self._read("byteorder") == b"little"
        require(is_little, f"it was saved on a big-endian machine. {_SAVE_AGAIN}")
        self._stored: dict[str, tuple[str, Any]] = {}
        for kind in "weights", "constants":
            listing = f"data/{kind}/{self._stem}_{kind}_config.json"
            require(
                listing in self._members, f"its {kind} are a pickle, and not read. {_SAVE_AGAIN}"
            )
            self._stored |= {name: (kind, e) for name, e in self._json(listing)["config"].items()}

    def _read(self, name: str) -> bytes:
        self._room -= self._members[name].file_size
        require(self._room >= 0, f"its parts claim too many bytes. {DAMAGED}")
        return self._zip.read(self._members[name])

    def _json(self, name: str) -> Any:
        require(self._members[name].file_size <= MAX_TEXT_BYTES, f"its part {name} is too long")
        return json.loads(self._read(name))

    def weight(self, name: str) -> Any:
        kind, entry = self._stored[name]
        pickled = f'its weight "{name}" is a pickle, which could run code, and so is not read'
        require(not entry["use_pickle"], f"{pickled}. Export the model with plain tensors.")
        meta, path = entry["tensor_meta"], f"data/{kind}/{entry['path_name']}"
        blank = example(meta)
        if not blank.numel():
            return blank
        if path not in self._storages:
            self._storages[path] = torch.frombuffer(bytearray(self._read(path)), dtype=torch.uint8)
        self._room -= blank.numel()
        require(self._room >= 0, f'its weight "{name}" claims too many elements. {DAMAGED}')
        flat = self._storages[path].view(blank.dtype)
        return flat.as_strided(blank.shape, blank.stride(), _hint(meta["storage_offset"]))


def example(meta: Mapping[str, Any]) -> Any:
    """A tensor of this kind whose memory is never touched."""
    sizes, strides = ([*map(_hint, meta[key])] for key in ("sizes", "strides"))
    check_tensor("a tensor", sizes, "int8")
    return torch.empty_strided(sizes, strides, dtype=_ENUMS["as_scalar_type"][meta["dtype"]])


def _what_else(members: Mapping[str, Any]) -> str:
    export = "Load the model in PyTorch, and save `torch.export.export(model.eval(), (example,))`."
    if "constants.pkl" in members:
        return f"it is TorchScript, and not an exported program. {export}"
    if "data.pkl" in members:
        return f"it is a PyTorch checkpoint, which holds no graph. {export}"
    if any(name.startswith("data/aotinductor") for name in members):
        return "it holds only the machine code of AOTInductor. Save the exported program itself."
    return f"it is a zip archive, but no `.pt2` file of PyTorch 2.9 or later. {_SAVE_AGAIN}"


def read(data: bytes | memoryview, label: str) -> Program:
    try:
        return _program(_Archive(data), label)
    except _FAULTS as error:
        raise Error(f"it does not parse ({type(error).__name__}: {error}). {DAMAGED}") from None


def _program(archive: _Archive, label: str) -> Program:
    model = archive.model
    graph, signature = (model["graph_module"][key] for key in ("graph", "signature"))
    arguments, formulas, names, weights = [], [], [], {}
    for place, (spec, given) in enumerate(
        zip(signature["input_specs"], graph["inputs"], strict=True)
    ):
        (kind, fields), name = _only(spec), _name(given) or ""
        sizes = []
        if kind in ("parameter", "buffer", "tensor_constant"):
            weights[place] = str(fields[f"{kind}_name"])
            arguments.append(archive.weight(weights[place]))
        elif "as_tensor" in given:
            arguments.append(example(meta := graph["tensor_values"][name]))
            sizes = meta["sizes"]
        elif name:
            sizes = [graph["sym_int_values"][name]]
            arguments.append(_hint(sizes[0]))
        else:  # Its value is in the graph already.
            require(kind == "constant_input", f"an input of the kind {kind} is not supported")
            arguments.append(None)
        formulas.append(_formulas(sizes))
        names.append(name)
    kinds = [_only(spec)[0] for spec in signature["output_specs"]]
    for spec in (s["buffer_mutation"] for s in signature["output_specs"] if "buffer_mutation" in s):
        raise tracing.changed_state(spec["buffer_name"])
    places = [
        n for n, kind in enumerate(kinds) if kind == "user_output" and _name(graph["outputs"][n])
    ]

    def replayed(*given: Any) -> list[Any]:
        results = _Replay().run(graph, 0, *given)
        return [results[place] for place in places]

    traced = tracing.exported(replayed, arguments, [[axis for axis, _ in f] for f in formulas])
    whole = tracing.program(traced, label, weights)
    order = whole.conditions[0].order
    for place in (place for place in weights if order[place] in whole.changes):
        raise tracing.changed_state(weights[place])
    copies = tracing.Weights()
    constants = {order[n]: copies.constant(name, arguments[n]) for n, name in weights.items()}
    whole = tracing.with_constants(whole, constants)
    users = {name: order[n] for n, name in enumerate(names) if n not in weights}
    guards = Conditions(tuple(map(str, model.get("guards_code", ()))), users, (*users,))
    ports = []
    for port in whole.ports:
        # The new trace may have found an extent to be fixed.
        place, still_open = order.index(port.node), dict(port.formulas)
        own = tuple(pair for pair in formulas[place] if pair[0] in still_open)
        ports.append(replace(port, name=names[place], formulas=own))
    given = [str(_name(graph["outputs"][place])) for place in places]
    unique = [name if name not in given[:n] else f"{name}_{n}" for n, name in enumerate(given)]
    return replace(
        whole,
        ports=tuple(ports),
        results=tuple(replace(p, name=name) for p, name in zip(whole.results, unique, strict=True)),
        ranges={
            str(size): (int(span["min_val"] or 0), span["max_val"] and int(span["max_val"]))
            for size, span in model["range_constraints"].items()
        },
        conditions=(*whole.conditions, guards),
    )
