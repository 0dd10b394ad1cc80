"""Describing a model: what its `Source` lists, and what importing it shows."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp, StringAttr

from .. import pipeline
from ..dialects import plan, signature
from ..dialects.te.ops import StageOp
from ..driver import sources
from ..driver.variants import Variant, Variants
from ..errors import Error
from ..frontends import detect, mlir, weights
from ..frontends.contents import Contents, Listed, Stored
from ..frontends.source import NeedsValues, Source
from ..passes.staged import stage_of
from ..runtime.credit import name_and_op
from ..runtime.extents import evaluate
from ..runtime.feeds import Shape, quoted
from ..runtime.files import is_stored
from ..runtime.model import TensorSpec
from ..runtime.shapes import FIXED_IN_FILE, fixed, narrow
from ..runtime.typical import typical_shapes
from .counting import Count, counted
from .facts import Description, Refusal, Weights

# Each finds one more node that only its operands' shapes and types rule out.
_MOST_IMPORTS = 16
_ESTIMATE = "The data decides how much a call computes, so the multiply-adds are an estimate."


@dataclass(frozen=True)
class _Import:
    """What converting a model at some sizes shows."""

    outputs: tuple[TensorSpec, ...]
    count: Count
    sizes: dict[str, tuple[int, ...]]


def surveyed(model: Any, shapes: Mapping[str, Shape], key: str | None) -> Description:
    try:
        source = sources.read(model, key)
    except Error:
        if is_stored(model) and key is None and (found := _of_llvm(Path(model))):
            return found
        raise
    if isinstance(source, sources.Lowered):
        return _of_lowered(source, shapes)
    declared = [TensorSpec.of(each.name, each.shape, each.dtype) for each in source.inputs]
    inputs, contents = tuple(narrow(declared, shapes, FIXED_IN_FILE)), source.contents()
    stated = {spec.name: spec for spec in contents.outputs}
    outputs = (stated.get(name, TensorSpec(name, None, None)) for name in source.output_names)
    listed = _listed(source.label, contents, inputs, tuple(outputs))
    try:
        source.check(source.output_names)
        if unranked := [spec.name for spec in inputs if spec.shape is None]:
            note = f"To count multiply-adds, give the shape of {quoted(unranked)} with --shape."
            return replace(listed, notes=(note,))
        whole = _imported(sources.import_model(source), inputs, {})
    except NeedsValues as error:
        note = f"The values of {quoted(error.names)} decide a shape, and so the multiply-adds."
        return replace(listed, notes=(note,))
    except Error as error:
        return _refused(listed, source, contents.nodes, error)
    return _with_count(replace(listed, outputs=whole.outputs), whole, declared)


def _listed(
    label: str, contents: Contents, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
) -> Description:
    ops = dict(Counter(node.op for node in contents.nodes).most_common())
    stored = _by_type(contents.weights)
    size = sum(each.bytes for each in stored)
    return Description(label, contents.format, (*inputs,), (*outputs,), ops, stored, size)


def _with_count(listed: Description, found: _Import, declared: Iterable[TensorSpec]) -> Description:
    at = {spec.name: found.sizes[spec.name] for spec in declared if fixed([spec]) is None}
    notes = (*listed.notes, *[_ESTIMATE] * found.count.is_estimate)
    return replace(listed, multiply_adds=found.count.multiply_adds, counted_at=at, notes=notes)


def _imported(
    imported: sources.Imported, inputs: Sequence[TensorSpec], typical: Mapping[str, Shape]
) -> _Import:
    def read(variant: Variant, module: ModuleOp) -> _Import:
        types = zip(imported.output_names, sources.output_types(module), strict=True)
        own = signature.open_sizes(module)
        values = {**own.typical, **(own.values(variant.typical) if typical else {})}
        if plan.is_planned(module):
            shapes = [port.shape for port in plan.ports(module, plan.InputOp)]
        else:
            shapes = [*map(tuple, signature.input_shapes(module))]
        sizes = {
            spec.name: tuple(evaluate(extent, values) for extent in shape)
            for spec, shape in zip(inputs, shapes, strict=True)
        }
        outputs = tuple(TensorSpec.of(name, *type_) for name, type_ in types)
        return _Import(outputs, counted(module, values), sizes)

    variants = Variants(imported, inputs, typical)
    return variants.for_call(typical_shapes(inputs, typical), None, read)


def _refused(
    listed: Description, source: Source, nodes: Sequence[Listed], error: Error
) -> Description:
    """Import what does not depend on a refused node, for more of those and for multiply-adds."""
    reasons = {node: node.refusal for node in nodes if node.refusal}
    listed, latest = replace(listed, error=str(error).removeprefix(f"{source.label}: ")), error
    for attempt in range(_MOST_IMPORTS):
        blamed = _blamed(nodes, str(latest))
        if not (blamed.keys() - reasons.keys() or attempt == 0):
            break
        reasons = blamed | reasons
        if not (reasons and (edge := _edge(nodes, reasons, source.output_names))):
            break
        try:
            part = _imported(sources.import_model(source, outputs=edge), listed.inputs, {})
        except Error as further:
            latest = further
            continue
        note = "The multiply-adds are only those that do not depend on a refused op."
        listed = _with_count(replace(listed, notes=(note,)), part, listed.inputs)
        break
    groups: dict[tuple[str, str], list[str]] = {}
    for node in (node for node in nodes if node in reasons):
        groups.setdefault((node.op, reasons[node]), []).append(node.name)
    if listed.multiply_adds is None and fixed(listed.inputs) is None:
        note = "Open inputs were tried at guessed sizes. To try others, give --shape."
        listed = listed if any(node.refusal for node in nodes) else replace(listed, notes=(note,))
    refused = (Refusal(op, (*names,), reason) for (op, reason), names in groups.items())
    return replace(listed, refused=(*refused,))


def _blamed(nodes: Iterable[Listed], message: str) -> dict[Listed, str]:
    """The nodes that an importer's error names, with what it says of each."""
    said = {node: message.partition(f'node "{node.name}" ({node.op}): ')[2] for node in nodes}
    return {node: reason for node, reason in said.items() if reason}


def _edge(nodes: Sequence[Listed], refused: Iterable[Listed], outputs: Sequence[str]) -> list[str]:
    """The last tensors that can be computed without these nodes."""
    readers: dict[str, list[Listed]] = {}
    for node in nodes:
        for name in node.reads:
            readers.setdefault(name, []).append(node)
    pending, lost = [*refused], set[Listed]()
    while pending:
        if (node := pending.pop()) not in lost:
            lost.add(node)
            pending += [reader for name in node.writes for reader in readers.get(name, ())]
    wanted = {*outputs, *(name for node in lost for name in node.reads)}
    kept = (node for node in nodes if node not in lost)
    return [name for node in kept for name in node.writes if name in wanted]


def _of_lowered(source: sources.Lowered, shapes: Mapping[str, Shape]) -> Description:
    """Its nodes are those of the first model that its stages or kernels still name."""
    module, inputs = source.module((), {}), narrow(source.inputs, shapes, FIXED_IN_FILE)
    makers = (op for op in module.walk() if isinstance(op, StageOp | plan.LaunchOp))
    names = dict.fromkeys(name.data for op in makers for name in op.sources)
    nodes = tuple(Listed(*name_and_op(name)) for name in names)
    stored = tuple(map(Stored.of, weights.constants(module)))
    contents = Contents(f"Stepwell IR at the {stage_of(module)} stage", nodes, stored)
    found = _imported(source, source.inputs, shapes)
    listed = _listed(source.label, contents, inputs, found.outputs)
    if source.target is not None:
        features = tuple(sorted(source.target.features))
        listed = replace(listed, target=source.target.name, features=features)
    return _with_count(replace(listed, carry=source.carry), found, source.inputs)


def _of_llvm(path: Path) -> Description | None:
    """No model can be read back from this last stage, but it holds a library's manifest."""
    if detect.format_of_file(path) != "mlir":
        return None
    with detect.opened(path) as file:
        module = mlir.read(mlir.contents(file, str(path)), path, pipeline.context())
    values = {op.sym_name.data: op.value for op in module.ops if isinstance(op, llvm.GlobalOp)}
    if not isinstance(text := values.get("stepwell.manifest"), StringAttr):
        return None
    try:
        manifest = json.loads(text.data.rstrip("\0"))
        inputs, outputs = (
            tuple(TensorSpec.of(**port) for port in manifest[side])
            for side in ("inputs", "outputs")
        )
        target, features = str(manifest["target"]), tuple(map(str, manifest["features"]))
    except (LookupError, TypeError, ValueError):
        return None
    described = Description(str(path), "Stepwell IR at the llvm stage", inputs, outputs)
    note = (
        "This stage keeps no graph. For ops, weights and multiply-adds, ask about an earlier one."
    )
    return replace(described, target=target, features=features, notes=(note,))


def _by_type(stored: Iterable[Stored]) -> tuple[Weights, ...]:
    """The most bytes first. Tensors that share their memory, as tied weights do, count once."""
    groups: dict[str, dict[object, Stored]] = {}
    for each in stored:
        array = each.constant.stored
        groups.setdefault(each.dtype, {})[array.ctypes.data, array.size] = each
    found = []
    for dtype, members in groups.items():
        constants = [each.constant for each in members.values()]
        width = re.search(r"\d+", dtype)
        counts, bits = [math.prod(c.shape) for c in constants], int(width[0]) if width else 8
        size = sum((count * bits + 7) // 8 for count in counts)
        zeros = sum(int(np.count_nonzero(slab == 0)) for c in constants for slab in c.slabs())
        found.append(Weights(dtype, len(constants), sum(counts), size, zeros))
    return tuple(sorted(found, key=lambda each: -each.bytes))
