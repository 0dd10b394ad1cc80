"""Describing a model: what its `Source` lists, and what importing it shows."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp, StringAttr

from .. import pipeline
from ..dialects import signature
from ..driver import inventory, sources
from ..driver.variants import Variant, Variants
from ..errors import Error
from ..frontends import detect, mlir
from ..frontends.contents import Listed, readers_of
from ..frontends.source import NeedsValues, Source
from ..runtime.abi import MANIFEST
from ..runtime.feeds import Shape, quoted
from ..runtime.files import is_stored
from ..runtime.inventory import Inventory
from ..runtime.model import TensorSpec
from ..runtime.shapes import FIXED_IN_FILE, fixed, narrow
from ..runtime.typical import typical_shapes
from .facts import Description, Refusal

# Each finds one more node that only its operands' shapes and types rule out.
_MOST_IMPORTS = 16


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
    held = inventory.listed(contents)
    listed = Description(source.label, contents.format, inputs, tuple(outputs)).holding(held)
    try:
        source.check(source.output_names)
        if unranked := [spec.name for spec in inputs if spec.shape is None]:
            note = f"To count multiply-adds, give the shape of {quoted(unranked)} with --shape."
            return replace(listed, notes=(note,))
        return _counted(listed, held, sources.import_model(source), inputs, {})
    except NeedsValues as error:
        note = f"The values of {quoted(error.names)} decide a shape, and so the multiply-adds."
        return replace(listed, notes=(note,))
    except Error as error:
        return _refused(listed, held, source, contents.nodes, error)


def _counted(
    listed: Description,
    held: Inventory,
    imported: sources.Imported,
    inputs: Sequence[TensorSpec],
    typical: Mapping[str, Shape],
) -> Description:
    """With what converting it shows: the outputs' types, and the multiply-adds."""

    def read(variant: Variant, module: ModuleOp) -> Description:
        types = zip(imported.output_names, sources.output_types(module), strict=True)
        own = signature.open_sizes(module)
        values = {**own.typical, **(own.values(variant.typical) if typical else {})}
        outputs = tuple(TensorSpec.of(name, *type_) for name, type_ in types)
        found = inventory.with_count(held, module, values, imported.inputs)
        return replace(listed, outputs=outputs).holding(found)

    variants = Variants(imported, inputs, typical)
    return variants.for_call(typical_shapes(inputs, typical), None, read)


def _refused(
    listed: Description, held: Inventory, source: Source, nodes: Sequence[Listed], error: Error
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
            imported = sources.import_model(source, outputs=edge)
            part = _counted(listed, held, imported, listed.inputs, {})
        except Error as further:
            latest = further
            continue
        note = "The multiply-adds are only those that do not depend on a refused op."
        listed = replace(part, outputs=listed.outputs, notes=(note, *part.notes))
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
    readers = readers_of(nodes)
    pending, lost = [*refused], set[Listed]()
    while pending:
        if (node := pending.pop()) not in lost:
            lost.add(node)
            pending += [reader for name in node.writes for reader in readers.get(name, ())]
    wanted = {*outputs, *(name for node in lost for name in node.reads)}
    kept = (node for node in nodes if node not in lost)
    return [name for node in kept for name in node.writes if name in wanted]


def _of_lowered(source: sources.Lowered, shapes: Mapping[str, Shape]) -> Description:
    inputs = tuple(narrow(source.inputs, shapes, FIXED_IN_FILE))
    contents = inventory.contents_of(source.module((), {}))
    listed = Description(source.label, contents.format, inputs, (), carry=source.carry)
    if source.target is not None:
        features = tuple(sorted(source.target.features))
        listed = replace(listed, target=source.target.name, features=features)
    return _counted(listed, inventory.listed(contents), source, source.inputs, shapes)


def _of_llvm(path: Path) -> Description | None:
    """No model can be read back from this last stage, but it holds a library's manifest."""
    if detect.format_of_file(path) != "mlir":
        return None
    with detect.opened(path) as file:
        module = mlir.read(mlir.contents(file, str(path)), path, pipeline.context())
    values = {op.sym_name.data: op.value for op in module.ops if isinstance(op, llvm.GlobalOp)}
    if not isinstance(text := values.get(MANIFEST), StringAttr):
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
