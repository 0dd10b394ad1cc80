"""The steps of a classical pipeline around its model: scaling, imputing, encoding and choosing."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ....dialects.element import FLOATS
from ....dialects.graph import Value, const, movement, reductions
from ....dialects.graph import elementwise as ops
from ....dialects.graph.searching import count_reached
from ....errors import Error, require
from ...common.arranging import concat, flatten, pad, reshape
from ...common.quantisation import per_axis
from ..conversion import Node
from ..registry import machine_learning

Floats = Sequence[float]
Ints = Sequence[int]


def _per_feature(values: Floats, data: Value) -> Value:
    return per_axis(const(values, data.dtype), -1, data)


@machine_learning("Scaler")
def scaler(node: Node, data: Value, *, offset: Floats = (0,), scale: Floats = (1,)) -> Value:
    x = data if data.dtype == "float64" else data.astype("float32")
    return ((x - _per_feature(offset, x)) * _per_feature(scale, x)).astype("float32")


@machine_learning("Normalizer")
def normalizer(node: Node, data: Value, *, norm: str = "MAX") -> Value:
    """As in onnxruntime, MAX is the greatest element and not the greatest size."""
    require(norm in ("MAX", "L1", "L2"), f'its norm "{norm}" is not MAX, L1 or L2')
    x = data.astype("float32")
    if norm == "MAX":
        size = reductions.max_(x, axes=[-1], keepdims=True)
    else:
        size = reductions.sum_(abs(x) if norm == "L1" else x * x, axes=[-1], keepdims=True)
    return x / ops.where(size == 0, 1, ops.sqrt(size) if norm == "L2" else size)


@machine_learning("Binarizer")
def binarizer(node: Node, data: Value, *, threshold: float = 0.0) -> Value:
    x = data if data.dtype in FLOATS else data.astype("float64")
    return (x > threshold).astype(data.dtype)


@machine_learning("Imputer")
def imputer(
    node: Node,
    data: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    is_float = data.dtype in FLOATS
    values = imputed_value_floats if is_float else imputed_value_int64s
    old = replaced_value_float if is_float else replaced_value_int64
    require(values, f"it has no imputed values for an input of {data.dtype}")
    is_missing = data != data if math.isnan(old) else data == old
    return ops.where(is_missing, _per_feature(values, data), data)


@machine_learning("ArrayFeatureExtractor")
def array_feature_extractor(node: Node, data: Value, indices: Value) -> Value:
    rows = data[None] if data.rank == 1 else data
    return movement.gather(rows, reshape(indices, [indices.size]), axis=-1)


@machine_learning("FeatureVectorizer")
def feature_vectorizer(node: Node, *inputs: Value, inputdimensions: Ints) -> Value:
    """Each input's rows are cut or padded to its width."""
    fits = inputs and len(inputs) == len(inputdimensions) and min(inputdimensions) >= 0
    require(fits and all(x is not None for x in inputs), "each input needs a width from 0 up")
    parts = [x[None] if x.rank == 1 else flatten(x, 1) for x in inputs]
    pairs = zip(parts, inputdimensions, strict=True)
    return concat([pad(x.astype("float32"), {1: (0, n - x.shape[1])}) for x, n in pairs], 1)


def _holds_strings(attributes: Mapping[str, Any]) -> str | None:
    if any(value and name.endswith("_strings") for name, value in attributes.items()):
        return "text is not supported; turn the categories into integers before the model"
    return None


@machine_learning("OneHotEncoder", refuse=_holds_strings)
def one_hot_encoder(
    node: Node, data: Value, *, cats_int64s: Ints = (), cats_strings: Any = (), zeros: int = 1
) -> Value:
    require(cats_int64s, "it has no categories")
    hot = ops.equal(data.astype("int64")[..., None], const(cats_int64s, "int64")).astype("float32")
    if zeros:
        return hot
    # An unknown category must stop the run, which it does as an index out of range.
    is_unknown = reductions.max_(hot, axes=[-1], keepdims=True) == 0
    return hot * movement.gather(const([1.0]), is_unknown.astype("int64"))


@machine_learning("LabelEncoder", refuse=_holds_strings)
def label_encoder(
    node: Node,
    data: Value,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_tensor: Value | None = None,
    **given: Any,
) -> Value:
    """A key of NaN matches NaN. Of equal keys, the last counts."""

    def table(name: str) -> np.ndarray[Any, Any]:
        for suffix, dtype in ("floats", np.float32), ("int64s", np.int64):
            if given.get(f"{name}_{suffix}"):
                return np.array(given[f"{name}_{suffix}"], dtype)
        if f"{name}_tensor" not in given:
            raise Error(f"it has no {name}")
        return node.array(given[f"{name}_tensor"]).ravel()

    keys, values = table("keys"), table("values")
    require(len(keys) == len(values) > 0, f"it has {len(keys)} keys and {len(values)} values")
    require(keys.dtype == data.dtype, f"its keys are {keys.dtype}, but its input is {data.dtype}")
    default = default_float if values.dtype.kind == "f" else default_int64
    other = const(default if default_tensor is None else node.item(default_tensor), values.dtype)
    order = np.argsort(keys, kind="stable")
    keys, values = keys[order], values[order]
    place = ops.maximum(count_reached(data, keys) - 1, 0)
    result = ops.where(movement.gather(keys, place) == data, movement.gather(values, place), other)
    return ops.where(data != data, const(values[-1]), result) if np.isnan(keys[-1]) else result


@machine_learning("ZipMap")
def zip_map(
    node: Node, scores: Value, *, classlabels_int64s: Ints = (), classlabels_strings: Any = ()
) -> Value:
    """The scores stay an array, with a column for each label."""
    return scores
