"""The JIT: its cache of kernels, its shared weights, and the thread pool."""

import gc
import os
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from handmade import blanks, build, lookup_chain, run
from machines import need
from this_system import needs_linux

from stepwell import Error
from stepwell.dialects.array import Constant
from stepwell.driver import kernels
from stepwell.runtime import weights


def indices(size, seed=0):
    return np.random.default_rng(seed).integers(0, 100, size, dtype=np.int32)


@pytest.mark.parametrize("threads", [1, 2, 3, 16])
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_any_split_gives_the_same_result(threads, size):
    module, formula = lookup_chain(size, steps=21)
    executable = build(module, threads)
    for seed in range(20):
        x = indices(size, seed)
        assert np.array_equal(run(executable, x)[0], formula(x))


@pytest.mark.parametrize("target", ["host", "rasp5", "rasp4b", "c"])
def test_a_failed_check_in_any_part_names_its_node(target):
    need(target)
    module, formula = lookup_chain(target=target)
    executable = build(module, threads=3)
    for position in (0, 30, 63):
        x = indices(64)
        x[position] = 100
        with pytest.raises(Error, match="embedding/gather: an index is out of range"):
            run(executable, x)
    assert np.array_equal(run(executable, indices(64))[0], formula(indices(64)))


def test_many_callers_share_one_executable():
    module, formula = lookup_chain(5000, steps=9)
    executable = build(module, threads=2)

    def serve(seed):
        x = indices(5000, seed)
        return all(np.array_equal(run(executable, x)[0], formula(x)) for _ in range(100))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(serve, range(8)))


def thread_count():
    return len(list(Path("/proc/self/task").iterdir()))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@needs_linux("/proc")
def test_a_forked_child_gets_workers_of_its_own():
    module, formula = lookup_chain()
    executable, x = build(module, threads=3), indices(64)
    run(executable, x)
    if (child := os.fork()) == 0:
        try:
            before, is_right = thread_count(), np.array_equal(run(executable, x)[0], formula(x))
            os._exit(0 if is_right and thread_count() == before + 2 else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_idle_workers_sleep_and_wake():
    module, formula = lookup_chain()
    executable, x = build(module, threads=4), indices(64)
    run(executable, x)
    time.sleep(0.1)
    before = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - before < 0.05
    assert np.array_equal(run(executable, x)[0], formula(x))


def test_kernels_are_compiled_once(monkeypatch):
    module, compiled, real = lookup_chain(size=13)[0], [], kernels.compile_kernel
    monkeypatch.setattr(
        kernels, "compile_kernel", lambda *given: compiled.append(1) or real(*given)
    )
    for _ in range(2):
        build(module)
    assert len(compiled) == 2


def test_an_evicted_kernel_lives_as_long_as_its_executable(monkeypatch):
    monkeypatch.setattr(kernels, "CACHED_KERNELS", 2)
    module, formula = lookup_chain(size=11)
    executable = build(module)
    kernel = weakref.ref(next(iter(kernels._loaded.values())).function)
    build(lookup_chain(size=12)[0])
    gc.collect()
    assert np.array_equal(run(executable, indices(11))[0], formula(indices(11)))
    del executable
    assert kernel() is None


def test_weights_are_aligned_shared_and_freed():
    arrays = {"small": np.arange(3, dtype=np.int8), "large": np.ones((600, 700), np.float32).T}
    sizes = {key: array.nbytes for key, array in arrays.items()}
    first, second = (
        weights.filled(sizes, lambda key, room: Constant(arrays[key]).write(room)) for _ in range(2)
    )
    for key, array in arrays.items():
        assert first[key] is second[key]
        assert first[key].ctypes.data % 64 == 0
        assert first[key].tobytes() == array.tobytes()
    copy = weakref.ref(first["large"])
    del first, second
    assert copy() is None


def test_a_run_reuses_its_workspace():
    executable, x = build(lookup_chain(50_000)[0]), indices(50_000)
    outputs = run(executable, x)
    tracemalloc.start()
    executable.run([x], outputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000


def test_each_launch_is_timed():
    module, formula = lookup_chain(50_000, steps=4)
    executable, x = build(module, threads=2), indices(50_000)
    outputs, start = blanks(executable.summary.outputs), time.perf_counter()
    seconds = executable.time_launches([x], outputs)
    assert len(seconds) == 5
    assert 0 < min(seconds) < sum(seconds) < time.perf_counter() - start
    assert np.array_equal(outputs[0], formula(x))
