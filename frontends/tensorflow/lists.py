"""Tensor lists, in which Keras's recurrent layers collect their steps.

A list is a tensor with a row for each item. An extent that no item has given yet is 0.
"""

from collections.abc import Sequence

from ...dialects.graph import Value, const, indexed
from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import Size, same
from ..common.arranging import broadcast_to, from_start, pad, reshape
from .converter import Attributes, converts, numbers


def _fitted(rows: Value, extents: Sequence[Size]) -> Value:
    """The list, with items of this shape. An extent of -1 is any."""
    misfit = "the items of a list must have one shape"
    require(len(extents) == rows.rank - 1, misfit)
    for axis, (own, extent) in enumerate(zip(rows.shape[1:], extents, strict=True), 1):
        if not same(extent, -1):
            demand(own * (extent - own) == 0, misfit)
            rows = pad(rows, {axis: (0, extent - own)})
    return rows


def _as_stated(attribute: Attributes, rows: Value, item_shape: Value) -> Value:
    """A scalar in place of the shape stands for any rank."""
    attribute.choice("element_dtype", rows.dtype)
    attribute.ignore("shape_type")
    return _fitted(rows, numbers(item_shape)) if item_shape.rank else rows


@converts("TensorListReserve")
def _reserve(attribute: Attributes, item_shape: Value, count: Value) -> Value:
    require(item_shape.rank, "its items have no known rank. Give the list an `element_shape`.")
    extents = [0 if same(extent, -1) else extent for extent in numbers(item_shape)]
    attribute.ignore("shape_type")
    zero = const(0, attribute("element_dtype"))
    return broadcast_to(zero, [*attribute.walk.sizes(count), *extents])


converts("TensorListFromTensor")(_as_stated)


@converts("TensorListStack")
def _stack(attribute: Attributes, rows: Value, item_shape: Value) -> Value:
    if (count := attribute("num_elements", -1)) != -1:
        demand(rows.shape[0] == count, f"the list must have {count} items")
    return _as_stated(attribute, rows, item_shape)


@converts("TensorListGetItem")
def _get_item(attribute: Attributes, rows: Value, index: Value, item_shape: Value) -> Value:
    (place,) = attribute.walk.sizes(index)
    demand(place >= 0, "an index of a list cannot be negative")
    return _as_stated(attribute, rows, item_shape)[place]


@converts("TensorListSetItem")
def _set_item(attribute: Attributes, rows: Value, index: Value, item: Value) -> Value:
    attribute.choice("element_dtype", rows.dtype)
    attribute.choice("resize_if_index_out_of_bounds", False)
    return indexed.scatter_nd(_fitted(rows, item.shape), from_start(reshape(index, [1])), item)
