"""Extensions hold for the whole process, so each test's are withdrawn after it."""

import copy

import pytest

from stepwell.frontends.onnx.registry import CONVERTERS
from stepwell.lowering.graph_to_te import USERS_PATTERNS
from stepwell.schedules.user_schedules import REGISTERED
from stepwell.targets.intrinsics import INTRINSICS


@pytest.fixture(autouse=True)
def withdrawn_afterwards():
    schedules, intrinsics, converters = map(copy.copy, (REGISTERED, INTRINSICS, CONVERTERS))
    yield
    USERS_PATTERNS.clear()
    REGISTERED[:] = schedules
    for table, before in (INTRINSICS, intrinsics), (CONVERTERS, converters):
        for key in set(table) - set(before):
            del table[key]
