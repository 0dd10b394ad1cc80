"""What `simplify` spells another way gives onnxruntime's result."""

import numpy as np
import pytest

from checking import check, random
from onnx_models import parse


@pytest.mark.parametrize("declared", ["2, 6, 5, 7", "n, 6, h, w"])
@pytest.mark.parametrize("groups", [1, 2, 5, 6])
def test_a_group_norm_as_pytorch_writes_it(groups, declared):
    """Five groups cut across the channels, so the image stays flat."""
    source = parse(
        f"""g (float[{declared}] x) => (float[] y) {{
            s = Shape(x)  a = Reshape(x, flat)  b = InstanceNormalization(a, gain, shift)
            y = Reshape(b, s) }}""",
        flat=np.array([0, groups, -1]),
        gain=random((groups,)),
        shift=random((groups,), seed=1),
    )
    check(source, {"x": random((2, 6, 5, 7))}, opt_levels=[3])
