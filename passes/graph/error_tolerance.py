"""Which float values may take a small error of a kind that their own formula does not have.

A sum of whole numbers is exact, and a sum of positive terms is positive. Another algorithm can give
2.9999998 for 3, or -1e-7 for 0, which a cast, `sign` or `sqrt` then turns into a wrong result.
"""

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import graph
from ...dialects.element import FLOATS, dtype_of
from ...dialects.graph import (
    GraphOp,
    indexed,
    movement,
    normalisation,
    pooling,
    recurrent,
    reductions,
    sampling,
    scans,
    sparse,
)
from ...dialects.graph import elementwise as ew
from ...dialects.plan import main_function
from .codes import LAYERS, array_of, output_axes

# Where their results are floats, a small change in any operand of these is a small change there.
_TOLERANT = {
    *(ew.add, ew.subtract, ew.multiply, ew.negative, ew.abs_, ew.cast, ew.where),
    *(ew.maximum, ew.minimum, ew.clip, ew.relu, ew.leaky_relu, ew.sigmoid, ew.tanh, ew.erf),
    *(ew.exp, ew.expm1, ew.sin, ew.cos, ew.atan, ew.sinh, ew.cosh, ew.asinh),
    *(*LAYERS, sparse.sparse_dense, sparse.sparse_conv2d, pooling.max_pool, pooling.avg_pool),
    *(reductions.sum_, reductions.prod, reductions.mean, reductions.max_, reductions.min_),
    *(normalisation.softmax, normalisation.log_softmax, scans.cumulative),
    *(recurrent.rnn, recurrent.lstm, recurrent.gru, recurrent.linear_recurrence),
    *(movement.reshape, movement.transpose, movement.concat, movement.pad, movement.slice_),
    *(movement.broadcast_to, movement.gather, indexed.gather_elements, indexed.gather_nd),
    *(indexed.scatter_elements, indexed.scatter_nd, movement.conform),
    *(sampling.repeat, sampling.resample, sampling.sample),
}
_TOLERANT_IN_FIRST = {ew.divide, normalisation.batch_norm, sampling.roi_align, sampling.roi_pool}
# Weights on a grid of this many bits can have exact products and sums in float32.
_EXACT_BITS = 12


def intolerant(module: ModuleOp) -> set[SSAValue]:
    """The values from which such an error could reach an op that is not known to tolerate it."""
    found: set[SSAValue] = set()
    for op in reversed(list(main_function(module).body.block.ops)):
        if isinstance(op, GraphOp) and (found.isdisjoint(op.results) or _rounds_alike(op)):
            found.update(op.operands[_tolerant_operands(op) :])
        elif not isinstance(op, func.ReturnOp):
            found.update(op.operands)
    return found


def _tolerant_operands(op: GraphOp) -> int:
    """How many of the op's operands, from the first, tolerate the error."""
    kind = op.DEFINITION
    if any(dtype_of(type_) not in FLOATS for type_ in op.result_types):
        return 0
    if kind is ew.power:
        exponent = array_of(graph.operands(op)[1])
        return int(exponent is not None and np.all((exponent >= 1) & (exponent % 1 == 0)))
    if kind is ew.log1p:  # As in softplus.
        return int(graph.producer(graph.operands(op)[0], ew.exp) is not None)
    if kind is normalisation.standardise:
        return int(op.attrs["epsilon"] > 0)
    return len(op.operands) if kind in _TOLERANT else int(kind in _TOLERANT_IN_FIRST)


def _rounds_alike(op: GraphOp) -> bool:
    """Whether each of the op's results has an error of that kind anyway, as a trained layer's has.

    That is a sum of rounded products of both signs. Nothing after it can count on an exact value or
    on a sign, so a classifier that ends in `argmax` restricts only its last layer.
    """
    weight = array_of(graph.operands(op)[1]) if op.DEFINITION in LAYERS else None
    if weight is None or weight.dtype.kind != "f" or weight.ndim < 2 or not weight.size:
        return False
    rows = np.moveaxis(weight, output_axes(op)[0], 0)
    rows = rows.reshape(len(rows), -1)
    low, high = rows.min(axis=1), rows.max(axis=1)
    _, exponents = np.frexp(np.maximum(-low, high))
    steps = np.ldexp(rows.astype(np.float32, copy=False), _EXACT_BITS - exponents[:, None])
    is_rounded = (steps != np.rint(steps)).any(axis=1)
    return bool(np.all(((low < 0) & (high > 0) & is_rounded) | ((low == 0) & (high == 0))))
