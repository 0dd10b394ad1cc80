"""How one model's arrays translate to another's, whose channels may lie elsewhere."""

from ..runtime.feeds import Array, Shape
from ..samples.stacks import fits


def orders(rank: int) -> list[tuple[int, ...]]:
    """Its axes as they are, with the channels moved last, and with them moved first."""
    same = tuple(range(rank))
    return [same, (0, *same[2:], 1), (0, rank - 1, *same[1:-1])] if rank > 2 else [same]


def arranged(array: Array, shape: Shape | None) -> Array | None:
    """The same values in this shape, if they differ only in layout or by axes of one."""
    if shape is None:
        return array
    for order in orders(array.ndim):
        if fits((moved := array.transpose(order)).shape, shape):
            return moved
    if [extent for extent in shape if extent != 1] == list(array.squeeze().shape):
        return array.reshape([extent for extent in shape if isinstance(extent, int)])
    return None
