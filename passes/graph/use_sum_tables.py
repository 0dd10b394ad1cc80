"""use-sum-tables: 2-bit weights look their sums up, where the CPU has no dot product of bytes."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph
from ...dialects.graph import GraphOp, Value
from ...dialects.graph.packed import round_blocks, rounded_dense
from ...dialects.graph.sum_tables import MOST_GROUPS, plane_words, sum_tables, table_dense
from ...targets import Target
from ...targets.intrinsics.integers import has_vnni
from ...targets.intrinsics.lookups import SUM_LOOKUPS
from .codes import array_of
from .graph_pass import GraphPass
from .simplify import merge_equal_ops

# With fewer, making the tables costs more than they save.
_FEWEST_UNITS = 256


class LookUpSums(graph.Pattern):
    """rounded_dense(round_blocks(x), w) -> table_dense(sum_tables(round_blocks(x)), w's planes)."""

    matches = (rounded_dense,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        data, steps, offsets, codes, scales, *zero_points = inputs
        rounding, array = graph.producer(data, round_blocks), array_of(codes)
        if rounding is None or rounding.attrs["bits"] != 2 or array is None:
            return None
        units, _, groups = array.shape
        if units < _FEWEST_UNITS or groups % 2 or groups > MOST_GROUPS:
            return None
        tables, drops = sum_tables.results(data, steps)
        offsets, others = (offsets, [*zero_points, drops]) if zero_points else (offsets + drops, [])
        return table_dense(tables, steps, offsets, graph.wrap(plane_words(array)), scales, *others)


@dataclass(frozen=True)
class UseSumTables(GraphPass):
    name = "use-sum-tables"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        has_lookup = any(intrinsic.available(target) for intrinsic in SUM_LOOKUPS)
        has_dot = has_vnni(target) or target.has("dotprod")
        return [LookUpSums()] if has_lookup and not has_dot else []

    def rewrite(self, module: ModuleOp) -> None:
        if any(isinstance(op, rounded_dense.op) for op in module.walk()):
            super().rewrite(module)
            merge_equal_ops(module)  # Layers with one input share its tables.
