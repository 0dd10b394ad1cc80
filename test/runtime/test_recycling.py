import numpy as np
import pytest

import stepwell as sw


@pytest.mark.host_only
def test_a_large_result_s_memory_is_used_again_only_once_nothing_views_it():
    model = sw.compile(sw.broadcast_to(sw.var("x", (1,)), (3000, 3000)))
    first = model(np.float32([1]))
    address, row = first.ctypes.data, memoryview(first[7:].T[5])
    del first
    second = model(np.float32([2]))
    assert second.ctypes.data != address and set(row.tolist()) == {1}
    del row
    third = model(np.float32([3]))
    assert third.ctypes.data == address
    assert (second == 2).all() and (third == 3).all()
