"""Extensions hold for the whole process, so each test's are withdrawn after it."""

import copy

import pytest

from stepwell.frontends.onnx.registry import CONVERTERS
from stepwell.schedules.strategy import STRATEGIES
from stepwell.targets.intrinsics import INTRINSICS


@pytest.fixture(autouse=True)
def withdrawn_afterwards():
    strategies, intrinsics, converters = map(copy.copy, (STRATEGIES, INTRINSICS, CONVERTERS))
    yield
    STRATEGIES[:] = strategies
    for table, before in (INTRINSICS, intrinsics), (CONVERTERS, converters):
        for key in set(table) - set(before):
            del table[key]
