"""Taking a model's inventory, before any rewrite: for `info`, and for an exported library."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects import graph, plan, signature
from ..dialects.array import ConstantAttr
from ..dialects.flow import FlowOp
from ..dialects.te.ops import StageOp
from ..errors import Error
from ..frontends.contents import Contents, Listed, Stored
from ..passes.staged import stage_of
from ..runtime.credit import name_and_op
from ..runtime.extents import evaluate
from ..runtime.inventory import Inventory, Weights
from ..runtime.model import TensorSpec
from ..runtime.rounding import ceil_div
from ..runtime.shapes import fixed
from .counting import counted
from .sources import Graph, Imported


def of_export(imported: Imported, module: ModuleOp) -> Inventory | None:
    """Its file's, unless `params` or `outputs` have made another model of that."""
    try:
        source = imported.source if isinstance(imported, Graph) else None
        is_whole = source is not None and (
            len(source.inputs) == len(imported.inputs)
            and set(source.output_names) == set(imported.output_names)
        )
        contents = source.contents() if source and is_whole else contents_of(module)
        values = signature.open_sizes(module).typical
        return with_count(listed(contents), module, values, imported.inputs)
    except Error:  # It may lie in a part of the file that the export does not need.
        return None


def listed(contents: Contents) -> Inventory:
    ops = Counter(node.op for node in contents.nodes)
    return Inventory(dict(ops.most_common()), _by_type(contents.weights))


def with_count(
    inventory: Inventory, module: ModuleOp, values: Mapping[str, int], inputs: Sequence[TensorSpec]
) -> Inventory:
    """With the multiply-adds where the open sizes have these values."""
    count = counted(module, values)
    shapes = {
        spec.name: tuple(evaluate(extent, values) for extent in shape)
        for spec, shape in zip(inputs, signature.input_shapes(module), strict=True)
        if fixed([spec]) is None
    }
    found = replace(inventory, multiply_adds=count.multiply_adds, is_estimate=count.is_estimate)
    return replace(found, counted_at=shapes)


def contents_of(module: ModuleOp) -> Contents:
    """Its nodes are those of the first model that its ops, stages or kernels still name."""
    names, stored = dict[str, None](), list[Stored]()
    for op in module.walk():
        if isinstance(op, StageOp | plan.LaunchOp):
            names |= dict.fromkeys(name.data for name in op.sources)
        elif isinstance(op, graph.GraphOp | FlowOp) and op.source.data:
            names[op.source.data] = None
        own = *op.properties.values(), *op.attributes.values()
        stored += [Stored.of(each.data) for each in own if isinstance(each, ConstantAttr)]
    nodes = tuple(Listed(*name_and_op(name)) for name in names)
    return Contents(f"Stepwell IR at the {stage_of(module)} stage", nodes, tuple(stored))


def _by_type(stored: Iterable[Stored]) -> tuple[Weights, ...]:
    """The most bytes first. Tensors that share their memory, as tied weights do, count once."""
    groups: dict[str, dict[object, Stored]] = {}
    for each in stored:
        array = each.constant.stored
        groups.setdefault(each.dtype, {})[array.ctypes.data, array.size] = each
    found = []
    for dtype, members in groups.items():
        width = re.search(r"\d+", dtype)
        counts = [math.prod(each.constant.shape) * each.packing for each in members.values()]
        size = sum(ceil_div(count * (int(width[0]) if width else 8), 8) for count in counts)
        zeros = sum(map(_zeros, members.values()))
        found.append(Weights(dtype, len(counts), sum(counts), size, zeros))
    return tuple(sorted(found, key=lambda each: -each.bytes))


def _zeros(stored: Stored) -> int:
    slabs, bits = stored.constant.slabs(), 8 // stored.packing
    if stored.packing > 1:
        masks = [((1 << bits) - 1) << shift for shift in range(0, 8, bits)]
        slabs = (slab & mask for slab in stored.constant.slabs() for mask in masks)
    return sum(int(np.count_nonzero(slab == 0)) for slab in slabs)
