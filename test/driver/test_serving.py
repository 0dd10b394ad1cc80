"""What a long-lived process needs: threads, forks, flat memory, and silence when idle."""

import ctypes
import gc
import multiprocessing
import os
import pickle
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from this_system import IS_WINDOWS, needs_linux, needs_posix

import stepwell as sw
from checking import assert_same, random
from onnx_models import layer, layer_result
from stepwell import targets
from stepwell.backends import machine
from stepwell.driver import build, kernels

SHAPE = (1, 16, 24, 24)
IMAGES = [random(SHAPE, seed=seed) for seed in range(4)]
MEBIBYTE = 1 << 20


def network(seed=0):
    """Enough work to be split among threads."""
    x = sw.var("x", SHAPE)
    for step in range(2):
        weights = sw.const(random((16, 16, 3, 3), seed=seed + step) / 12)
        x = sw.nn.relu(sw.nn.conv2d(x, weights, padding=1))
    return x


@pytest.fixture(scope="module")
def model():
    return sw.compile(network(), threads=2)


@pytest.fixture(scope="module")
def expected():
    alone = sw.compile(network(), threads=1)
    assert_same(alone.run({"x": IMAGES[0]}), sw.evaluate(network(), {"x": IMAGES[0]}), 1e-3, 1e-3)
    return [alone(image).tobytes() for image in IMAGES]


def resident_bytes():
    gc.collect()
    if IS_WINDOWS:  # The third word of a PROCESS_MEMORY_COUNTERS is the working set.
        counters = (ctypes.c_size_t * 9)()
        assert ctypes.windll.psapi.GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, 72)
        return counters[2]
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def thread_count():
    return len(list(Path("/proc/self/task").iterdir()))


def test_ten_thousand_calls_from_eight_threads(model, expected):
    def wrong_results(first, count):
        calls = [(first + i) % len(IMAGES) for i in range(count)]
        return sum(model(IMAGES[i]).tobytes() != expected[i] for i in calls)

    with ThreadPoolExecutor(8) as pool:
        assert not any(pool.map(wrong_results, range(8), [50] * 8))
        before = resident_bytes()
        assert not any(pool.map(wrong_results, range(8), [1250] * 8))
        assert resident_bytes() - before < 16 * MEBIBYTE


def test_threads_that_make_the_first_calls_together_compile_once(monkeypatch):
    model, builds, real = sw.compile(layer("n")), [], build.build
    monkeypatch.setattr(build, "build", lambda *given: builds.append(0) or real(*given))
    batches = [random((1 + i % 2, 12), seed=i) for i in range(8)]
    with ThreadPoolExecutor(8) as pool:
        for batch, results in zip(
            batches, pool.map(lambda x: model.run({"x": x}), batches), strict=True
        ):
            assert_same(results, layer_result(batch))
    assert len(builds) == 1


def test_more_threads_than_cores(expected):
    crowded = sw.compile(network(), threads=min(4 * os.cpu_count(), 64))
    assert [crowded(image).tobytes() for image in IMAGES] == expected


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@needs_posix("fork")
def test_after_a_fork_amid_calls_and_a_compile(model, expected):
    open_model, stop = sw.compile(layer("n")), threading.Event()

    def keep_busy():
        open_model(random((7, 12)))
        while not stop.is_set():
            model(IMAGES[1])

    def child():
        assert model(IMAGES[0]).tobytes() == expected[0]
        assert_same(open_model.run({"x": random((3, 12))}), layer_result(random((3, 12))))

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        children = [multiprocessing.get_context("fork").Process(target=child) for _ in range(2)]
        for process in children:
            process.start()
            process.join(60)
            process.kill()
        stop.set()
        busy.result()
    assert [process.exitcode for process in children] == [0, 0]


def test_an_idle_model_uses_no_cpu(model):
    model(IMAGES[0])
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.05


def bytes_allocated(call):
    """The peak within one call. Over many, Python's own free lists and caches fill and count."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_loop_with_out_allocates_no_tensor(model):
    feeds = {"x": IMAGES[0]}
    out = model.run(feeds)
    peaks = [bytes_allocated(lambda: model.run(feeds, out=out)) for _ in range(100)]
    assert max(peaks) < IMAGES[0].nbytes / 3
    assert bytes_allocated(lambda: model.run(feeds)) >= IMAGES[0].nbytes


@pytest.mark.host_only
@needs_linux("/proc")
def test_two_hundred_models_leak_nothing():
    def make_and_drop(seeds):
        for seed in seeds:
            weights = np.full(MEBIBYTE // 4, seed + 2, np.float32)
            product = sw.compile(sw.var("x", weights.shape) * sw.const(weights), threads=2)
            assert product(weights)[-1] == (seed + 2) ** 2

    make_and_drop(range(20))
    memory, threads = resident_bytes(), thread_count()
    make_and_drop(range(20, 220))
    assert resident_bytes() - memory < 40 * MEBIBYTE  # Their weights alone come to 200.
    assert thread_count() <= threads


def test_ctrl_c_leaves_nothing_behind(tmp_path, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    model, path = sw.compile(layer("n"), shapes=[{"x": (1, 12)}]), tmp_path / "net.o"
    path.write_text("the last export")
    with monkeypatch.context() as patch:
        patch.setattr(machine, "optimised", interrupt)
        patch.setattr(kernels, "_loaded", {})
        for work in (lambda: model.export(path), lambda: model(random((37, 12)))):
            with pytest.raises(KeyboardInterrupt):
                work()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["the last export"]
    with ThreadPoolExecutor(1) as pool:  # Another thread, which a lock left held would stop.
        results = pool.submit(model.run, {"x": random((37, 12))}).result(60)
    assert_same(results, layer_result(random((37, 12))))


def test_a_pickle_runs_on_a_worker_whose_cpu_differs(model, monkeypatch):
    data = pickle.dumps(model)
    older = targets.lookup("x86-64-v2" if targets.host().architecture == "x86_64" else "aarch64")
    monkeypatch.setattr(targets.choice, "host", lambda: older)
    moved = pickle.loads(data)
    assert f'stepwell.target = "{older.name}"' in moved.ir("loop")
    assert_same(moved.run({"x": IMAGES[0]}), model(IMAGES[0]), 1e-3, 1e-3)
