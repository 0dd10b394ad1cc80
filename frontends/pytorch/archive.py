"""A `.pt2` file, read as data.

`torch.export.load` unpickles parts of a file, and evaluates its formulas, guards and names as
Python. Here its graph is replayed on ATen's ops alone, and traced again with tensors that hold no
values.
"""

import io
import json
import operator
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ...errors import Error, require
from ...limits import MAX_TEXT_BYTES, check_tensor
from . import tracing
from .conditions import Conditions, Guards
from .program import Program
from .replay import ENUMS, Replay, name_of, only
from .structure import Port

DAMAGED = "The file is damaged or cut short. Save or copy it again."
_SCHEMA = 8
_SAVE_AGAIN = "Save it with `torch.export.save`, in the PyTorch that is installed here."
# A file is not compressed unless someone has packed it again.
_MOST_GROWTH = 64
_FAULTS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, MemoryError),
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
)


def _hint(size: Mapping[str, Any]) -> int:
    kind, value = only(size)
    return operator.index(value) if kind == "as_int" else _hint(value["hint"])


def _formulas(sizes: Sequence[Mapping[str, Any]]) -> tuple[tuple[int, str], ...]:
    return tuple((a, str(s["as_expr"]["expr_str"])) for a, s in enumerate(sizes) if "as_expr" in s)


class _Archive:
    def __init__(self, data: bytes | memoryview) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        # Cut short, a file may end with an archive that it holds.
        require(
            not min(each.header_offset for each in self._zip.infolist()),
            f"it has no end. {DAMAGED}",
        )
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
    return torch.empty_strided(sizes, strides, dtype=ENUMS["as_scalar_type"][meta["dtype"]])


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


@dataclass(frozen=True)
class _Argument:
    """One of the graph's, with an example. A weight has the name of its `layer`."""

    name: str
    example: Any = None
    formulas: tuple[tuple[int, str], ...] = ()
    layer: str | None = None


def _argument(archive: _Archive, graph: Any, spec: Any, given: Any) -> _Argument:
    (kind, fields), name = only(spec), name_of(given)
    if name is None:  # Its value is in the graph already.
        require(kind == "constant_input", f"an input of the kind {kind} is not supported")
        return _Argument(str(fields["name"]))
    if kind in ("parameter", "buffer", "tensor_constant"):
        layer = str(fields[f"{kind}_name"])
        return _Argument(name, archive.weight(layer), layer=layer)
    if "as_tensor" in given:
        meta = graph["tensor_values"][name]
        return _Argument(name, example(meta), _formulas(meta["sizes"]))
    size = graph["sym_int_values"][name]
    return _Argument(name, _hint(size), _formulas([size]))


def _results(graph: Any, specs: Sequence[Any]) -> dict[str, int]:
    """The places of the outputs that are the user's and no constants, by unique names."""
    found: dict[str, int] = {}
    for place, (spec, output) in enumerate(zip(specs, graph["outputs"], strict=True)):
        (kind, fields), name = only(spec), name_of(output)
        if kind == "buffer_mutation":
            raise tracing.changed_state(fields["buffer_name"])
        if kind == "user_output" and name is not None:
            found[f"{name}_{place}" if name in found else name] = place
    return found


def _program(archive: _Archive, label: str) -> Program:
    model = archive.model
    graph, signature = (model["graph_module"][key] for key in ("graph", "signature"))
    pairs = zip(signature["input_specs"], graph["inputs"], strict=True)
    arguments = [_argument(archive, graph, *pair) for pair in pairs]
    results = _results(graph, signature["output_specs"])

    def replayed(*given: Any) -> list[Any]:
        made = Replay().run(graph, 0, *given)
        return [made[place] for place in results.values()]

    open_axes = [[axis for axis, _ in each.formulas] for each in arguments]
    traced = tracing.exported(replayed, [each.example for each in arguments], open_axes)
    layers = {place: each.layer for place, each in enumerate(arguments) if each.layer is not None}
    whole = tracing.program(traced, label, layers)
    by_node = dict(zip(whole.order, arguments, strict=True))
    for layer in filter(None, (by_node[node].layer for node in whole.changes)):
        raise tracing.changed_state(layer)
    weights = {node: each.example for node, each in by_node.items() if each.layer is not None}
    whole = tracing.with_constants(whole, weights)

    def as_in_file(port: Port) -> Port:
        """The new trace may have found an extent to be fixed."""
        own, still_open = by_node[port.node], dict(port.formulas)
        formulas = tuple(pair for pair in own.formulas if pair[0] in still_open)
        return replace(port, name=own.name, formulas=formulas)

    users = {each.name: node for node, each in by_node.items() if node not in weights}
    guards = Guards((*map(str, model.get("guards_code", ())),), users)
    ranges = {
        str(size): (int(span["min_val"] or 0), span["max_val"] and int(span["max_val"]))
        for size, span in model["range_constraints"].items()
    }
    return replace(
        whole,
        ports=(*map(as_in_file, whole.ports),),
        results=(*(replace(p, name=n) for p, n in zip(whole.results, results, strict=True)),),
        conditions=Conditions(ranges, (*whole.conditions.guards, guards)),
    )
