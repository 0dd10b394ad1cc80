"""`tvm.testing`."""

from typing import Any

import numpy as np

from .names import lacking
from .nd import Device

__getattr__ = lacking(__name__, {"utils": "testing"})


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    """NumPy's, but the shapes must be equal too."""
    np.testing.assert_equal(np.shape(actual), np.shape(desired), "the shapes differ")
    np.testing.assert_allclose(np.asarray(actual), np.asarray(desired), rtol, atol)


def device_enabled(target: Any) -> bool:
    return str(target).partition(" ")[0] in ("llvm", "c")


def enabled_targets() -> list[tuple[str, Device]]:
    return [("llvm", Device())]
