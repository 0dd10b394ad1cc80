"""Settings for every test. Its folder is on the import path, so any test can import `checking`."""

import copy
import os
import signal
import tempfile
import zlib
from functools import partial

import pytest
from every_level import LEVELS, build_and_schedule_for
from hypothesis import HealthCheck, settings
from this_system import IS_WINDOWS

from stepwell.frontends.onnx.registry import CONVERTERS
from stepwell.lowering.graph_to_te import USERS_PATTERNS
from stepwell.schedules.user_schedules import REGISTERED
from stepwell.targets.intrinsics import INTRINSICS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
_CACHE = tempfile.TemporaryDirectory(prefix="stepwell-cache-")
os.environ["STEPWELL_CACHE_DIR"] = _CACHE.name
os.environ["STEPWELL_CACHE_BYTES"] = "0"  # So that no test owes its result to an earlier one.
# A shell's background job ignores Ctrl-C, and the tests that send it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("checking")
# Each imports what only the other systems have.
collect_ignore = [f"runtime/hosts/test_{'macos' if IS_WINDOWS else 'windows'}_host.py"]
collect_ignore += ["fuzzing"] if IS_WINDOWS else []


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail the run if a test is skipped")
    quarter = "which quarter of the CPUs each test is scheduled for"
    parser.addoption("--levels", type=int, choices=range(4), default=0, help=quarter)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nTests were skipped, which --no-skips does not allow.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_unconfigure():
    _CACHE.cleanup()


@pytest.fixture(autouse=True)
def every_level(request, monkeypatch):
    """Whatever a test builds is verified after each pass, and scheduled for some other CPUs."""
    if not request.node.get_closest_marker("host_only"):
        monkeypatch.setattr("stepwell.driver.build.ALWAYS_VERIFIES", True)
        first = zlib.crc32(request.node.nodeid.encode()) + request.config.getoption("--levels")
        build = partial(build_and_schedule_for, [*LEVELS][first % 4 :: 4])
        monkeypatch.setattr("stepwell.driver.build.build_afresh", build)


@pytest.fixture(autouse=True)
def withdrawn_afterwards():
    """Extensions hold for the whole process, and turn the disk cache off for later tests."""
    schedules, intrinsics, converters = map(copy.copy, (REGISTERED, INTRINSICS, CONVERTERS))
    yield
    USERS_PATTERNS.clear()
    REGISTERED[:] = schedules
    for table, before in (INTRINSICS, intrinsics), (CONVERTERS, converters):
        for key in set(table) - set(before):
            del table[key]
