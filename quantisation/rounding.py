"""Rounding weights so that a layer's results change least, which the nearest codes do not.

Each column's error is made up for by the columns that are not yet rounded, as far as their data is
correlated with its own. The method is GPTQ (Frantar et al., arXiv 2210.17323). It also takes out
the shift of the results' mean, which bias correction would.
"""

import numpy as np

from ..runtime.feeds import Array
from .calibration import Moments, spans

# Columns pass their errors on one by one within a block, and by a matrix product beyond it.
_BLOCK = 32
_LEAST_DOUBT = 0.01


def rounded(
    weights: Array,
    steps: Array,
    ends: tuple[int, int],
    moments: Moments,
    unseen: Array | None = None,
) -> Array:
    """Whole numbers within `ends`, which times `steps` stand for `weights`. A zero stays zero.

    The weights are groups x outputs x depth. `unseen`, which is groups x depth, is how far other
    data may stray from that of the samples.
    """
    codes = np.empty(weights.shape, np.int8)
    whole = np.broadcast_arrays(weights, steps)
    for span, sums in zip(spans(weights.shape[2]), moments.sums, strict=True):
        sums = sums.astype(np.float64)
        if unseen is not None:
            np.einsum("gii->gi", sums)[...] += moments.rows * np.square(
                unseen[:, span], dtype=float
            )
        # The data that is largest goes first, while most columns are left to make up for it.
        order = np.argsort(-np.einsum("gii->i", sums), kind="stable")
        columns, own = [np.moveaxis(part[..., span], 2, 1)[:, order] for part in whole]
        spread = _spread(sums[:, order[:, None], order], moments.rows)
        codes[..., span.start + order] = np.moveaxis(_in_turn(columns, own, ends, spread), 1, 2)
    return codes


def _spread(sums: Array, rows: int) -> Array:
    """How much of each column's error each later column takes.

    Correlations from few rows are partly chance, so they are shrunk.
    """
    width = sums.shape[1]
    sizes = np.sqrt(np.einsum("gii->gi", sums))
    sizes = np.maximum(sizes, 0.03 * sizes.mean(axis=1, keepdims=True) + 1e-30)
    doubt = max(_LEAST_DOUBT, width / (width + 2 * rows))
    correlations = sums / (sizes[:, :, None] * sizes[:, None]) * (1 - doubt)
    correlations[:, range(width), range(width)] = 1
    factor = np.linalg.cholesky(np.linalg.inv(correlations), upper=True) / sizes[:, None]
    return np.asarray(factor / np.einsum("gii->gi", factor)[..., None], np.float32)


def _in_turn(weights: Array, steps: Array, ends: tuple[int, int], spread: Array) -> Array:
    """Here each array is groups x depth x outputs."""
    weights, is_kept = np.array(weights, order="C"), weights != 0
    codes, depth = np.empty_like(weights), weights.shape[1]
    for start in range(0, depth, _BLOCK):
        end = min(start + _BLOCK, depth)
        errors = np.empty_like(weights[:, start:end])
        for column in range(start, end):
            earlier = spread[:, None, start:column, column] @ errors[:, : column - start]
            wanted, step = weights[:, column] - earlier[:, 0], steps[:, column]
            code = np.rint(wanted / step).clip(*ends) * is_kept[:, column]
            codes[:, column], errors[:, column - start] = code, wanted - code * step
        weights[:, end:] -= spread[:, start:end, end:].transpose(0, 2, 1) @ errors
    return codes
