"""`floor_divide` and `floor_mod` against NumPy."""

import numpy as np
import pytest

from checking import check
from stepwell.dialects.graph import var


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "float32"])
def test_every_pair_of_signs(dtype):
    a = np.array([[-7], [-6], [0], [6], [7]]).astype(dtype)
    b = np.array([-3, -1, 2, 9]).astype(dtype)
    x, y = var("a", a.shape, dtype), var("b", b.shape, dtype)
    check([x // y, x % y], {"a": a, "b": b}, [a // b, a % b], opt_levels=[3], rtol=0, atol=0)
