"""`relay.frontend.from_tflite`."""

import numpy as np
import pytest
import tflite
from lite_files import File, fed, fixed, litert

import stepwell as sw
from checking import random
from stepwell.compat.tvm import relay


def test_a_model_object_is_read_as_relays_ops():
    file = File()
    file.main.op(
        "FULLY_CONNECTED", [fed(random((2, 4))), fixed(random((3, 4))), fixed(random([3]))]
    )
    (name,), (wanted,) = file.feeds, litert(file.bytes())(file.feeds)
    model = tflite.Model.GetRootAsModel(file.bytes(), 0)
    mod, _ = relay.frontend.from_tflite(model, {name: (2, 4)}, {name: "float32"})
    assert relay.analysis.list_op_freqs(mod) == {"nn.dense": 1, "add": 1}
    got = sw.evaluate(mod["main"].body, file.feeds)["output0"]
    np.testing.assert_allclose(got, wanted, atol=1e-5)
    with pytest.raises(sw.Error, match="cannot be uint8"):
        relay.frontend.from_tflite(file.bytes(), dtype_dict={name: "uint8"})
