"""A quick run of the fuzzer, and proof that it notices and shrinks a fault."""

import os
import signal
import subprocess
import sys

import flowing
import fuzz
import graphs
import guarding
import numpy as np
import peer
import pytest
from settings import Setting

import stepwell as sw
from checking import assert_same
from isolating import Isolated

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.mark.parametrize(("kind", "count"), [("graphs", 30), ("networks", 20)])
def test_a_quick_run(kind, count, tmp_path):
    command = [sys.executable, fuzz.__file__, kind, f"--count={count}", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    faults = [path.read_text() for path in tmp_path.glob("*.txt")]
    assert (done.stdout, faults) == (f"{count} {kind}, 0 failed\n", []), done.stderr


def test_the_reference_agrees_with_onnxruntime():
    assert sum(peer.compare(graphs.generate(seed)) for seed in range(100)) > 50


def test_a_stray_access_is_caught():
    def touch(offset):
        array = guarding.guarded([10], "uint8", offset > 0, 0)
        np.lib.stride_tricks.as_strided(array, [2], [offset])[1] = 1

    died = f"the process died: {signal.strsignal(signal.SIGSEGV)}"
    with Isolated(touch) as isolated:
        assert [isolated(offset).fault for offset in (9, 10, -1, 0)] == ["", died, died, ""]


def test_a_failure_shrinks_to_a_file_with_one_op(tmp_path):
    def ops(case):
        return [op.name for op in case.module()[0].walk() if op.operands][:-1]

    def crash_on_pad(case, setting):
        if "graph.pad" in ops(case):
            os.kill(os.getpid(), signal.SIGKILL)

    cases = map(graphs.generate, range(1000))
    large = next(case for case in cases if "graph.pad" in ops(case)[1:-1])
    small, setting, fault = fuzz.shrink(large, Setting(threads=3), "", crash_on_pad)
    assert (ops(small), setting) == (["graph.pad"], Setting())
    fuzz.record(tmp_path / "case", small, setting, fault)
    results = sw.compile(tmp_path / "case.mlir").run(dict(np.load(tmp_path / "case.npz")))
    assert_same(results, [small.grown.arrays[value] for value in small.outputs])


@pytest.mark.host_only
@pytest.mark.parametrize("seed", range(2))
def test_programs_that_branch_and_loop(seed):
    flowing.attempt(seed)
