"""Ops that find their way through a table by comparisons: sorted limits, and decision trees."""

from collections.abc import Sequence

from ...errors import require
from .. import te
from ..te import Expr, Index, Layout, Tensor
from .definition import define
from .elementwise import broadcast_indices, require_fills
from .indexed import clamped_index

# The most levels that a tree may have.
DEEPEST_TREE = 4096


@define
def count_reached(data: Tensor, limits: Tensor) -> Tensor:
    """How many limits each element is at least, as an int32. It bisects.

    The limits ascend along their last axis, with any NaN last. Their other axes broadcast.
    """
    require(limits.rank and limits.dtype == data.dtype, "the limits need an axis, and its type")
    rows, count = limits.shape[:-1], int(limits.shape[-1])
    require(count, "it needs at least one limit")
    require_fills(rows, data.shape, f"limits for {rows} do not broadcast to {data.shape}")

    def element(*i: Index) -> Expr:
        row = broadcast_indices(rows, i, data.shape)
        found: Expr = te.const(0, "int32")
        for bit in reversed(range(count.bit_length())):
            more = te.minimum(found + 2**bit, count)
            limit = limits[*row, te.as_index(more - 1, count, checked=False)]
            found = te.select(data[i] >= limit, more, found)
        return found

    return te.compute(data.shape, element)


@define
def walk_trees(
    data: Tensor, links: Tensor, limits: Tensor, starts: Tensor, depths: Tensor
) -> Tensor:
    """The node at which each row of (rows, columns) ends in each tree: (groups, rows, trees).

    `links` holds a column and a next node for each node. A row goes to that next node if its column
    is at most the node's limit, and otherwise to the one after. `starts` is (groups, trees). The
    trees of a group all take as many steps as `depths` says, so a leaf must lead to itself.
    """
    require(data.rank == starts.rank == 2, "the data and the starts need two axes each")
    (rows, columns), (groups, trees), nodes = data.shape, starts.shape, int(limits.size)
    fits = (links.shape, limits.shape, depths.shape) == ((nodes, 2), (nodes,), (groups,))
    require(fits and nodes and columns, "the tables of its trees do not fit each other")
    require({links.dtype, starts.dtype, depths.dtype} == {"int32"}, "nodes must be int32")

    def end(g: Index, n: Index, t: Index) -> Expr:
        def step(state: Sequence[Expr], _: Index) -> list[Expr]:
            node = clamped_index(state[0], nodes)
            passes = data[n, clamped_index(links[node, 0], columns)] <= limits[node]
            return [links[node, 1] + (~passes).astype("int32")]

        steps = clamped_index(depths[g], DEEPEST_TREE + 1)
        return te.fold(DEEPEST_TREE, [starts[g, t]], step, bounds=(0, steps))[0]

    # A group's nodes stay in the cache while all the rows pass.
    return te.compute([groups, rows, trees], end, layout=Layout.of([0, 1, 2]))


@define
def combine_leaves(
    ends: Tensor, leaves: Tensor, values: Tensor, *, parts: int = 1, combine: str = "add"
) -> Tensor:
    """`values[leaves[ends]]` of `walk_trees`, over each of `parts` equal runs of its groups.

    The result is (rows, parts, width) for values of (count, width). `combine` is "add", "min" or
    "max". It works in float64, so that equal votes give equal sums in any order.
    """
    require(combine in ("add", "min", "max"), f"it cannot {combine!r}")
    require((ends.rank, leaves.rank, values.rank) == (3, 1, 2), "it needs 3, 1 and 2 axes")
    (groups, rows, trees), (count, width) = ends.shape, values.shape
    require(parts > 0 and groups % parts == 0, f"{groups} groups are not {parts} equal parts")
    require(count and leaves.size, "it needs a leaf")
    run = groups // parts

    def total(n: Index, p: Index, w: Index) -> Expr:
        def term(g: Index, t: Index) -> Expr:
            leaf = leaves[clamped_index(ends[p * run + g, n, t], leaves.size)]
            return values[clamped_index(leaf, count), w].astype("float64")

        return te.reduce(combine, [run, trees], term).astype(values.dtype)

    return te.compute([rows, parts, width], total)
