"""Plans with open sizes, in the JIT, in libraries, in the C form and under the emulator."""

import ctypes
import itertools
import json
import pickle
import re
from collections import defaultdict

import numpy as np
import pytest
from handmade import build, call, outer_sums, reported_sizes
from machines import need
from numpy.testing import assert_array_equal
from xdsl.dialects import func
from xdsl.dialects.builtin import IndexType

import stepwell as sw
from stepwell import pipeline, targets
from stepwell.dialects import plan
from stepwell.driver.emulating import load_or_emulate
from stepwell.driver.export import export
from stepwell.lowering.launch_table import Head, Launch, program
from stepwell.lowering.launches import summarise
from stepwell.passes.plan_memory import PlanMemory
from stepwell.runtime import abi, measuring
from stepwell.runtime import executable as executables
from stepwell.runtime.extents import symbol

TARGETS = ["host", "c", "rasp4b", "rasp5"]
FORMULAS = {
    "m * n * 3 - m + 7": lambda m, n: m * n * 3 - m + 7,
    "(m - 5) floordiv 3": lambda m, n: (m - 5) // 3,
    "(m - 5) floordiv (n - 2)": lambda m, n: (m - 5) // (n - 2) if n > 2 else 0,
    "min(m, n, 6) - max(m - n, 2)": lambda m, n: min(m, n, 6) - max(m - n, 2),
    "broadcast(m, n)": lambda m, n: n if m == 1 else m,
    "min(m, 9223372036854775807)": lambda m, n: m,
}
DEMANDS = {
    "{m} reaches {n * 2}": lambda m, n: m >= 2 * n,
    "{m} equals {n + 1}": lambda m, n: m == n + 1,
    "{m} avoids {n}": lambda m, n: m != n,
    "{m} fills {n}": lambda m, n: m in (1, n),
}


@pytest.fixture(params=TARGETS)
def target(request):
    need(request.param)
    return request.param


def empty(*lengths):
    return [np.empty((length, 0), np.float32) for length in lengths]


def vectors(*lengths):
    return [np.arange(length, dtype=np.float32) * length for length in lengths]


def test_one_plan_runs_at_every_size(target):
    executable = build(outer_sums(target=target), threads=2)
    for m, n in (3, 5), (300, 200), (1, 1), (0, 4), (4, 0), (3, 5):
        x, z = vectors(m, n)
        assert_array_equal(call(executable, x, z)[0], x[:, None] + z + 3, strict=True)


def test_sizes_are_those_of_python(target):
    executable = build(reported_sizes(FORMULAS, target=target))
    for m, n in (0, 0), (1, 7), (4, 5), (23, 2), (1000, 9):
        expected = [formula(m, n) for formula in FORMULAS.values()]
        assert call(executable, *empty(m, n))[0].tolist() == expected


@pytest.mark.parametrize("target", ["host", "c"])
@pytest.mark.parametrize("demand", DEMANDS)
def test_a_demand_names_its_node(target, demand):
    module = reported_sizes(["m"], f'{demand} else "they do not fit" from "join"', target=target)
    executable = build(module)
    for m, n in itertools.product(range(5), repeat=2):
        if DEMANDS[demand](m, n):
            assert call(executable, *empty(m, n))[0] == m
        else:
            with pytest.raises(sw.Error, match=f'^join: they do not fit.*"x" {m}x0, "z" {n}x0'):
                call(executable, *empty(m, n))


def test_sizes_that_would_overflow_name_the_node(target):
    executable = build(reported_sizes(["m * n", "m * 4294967297 * min(n, 1)"], target=target))
    for lengths in (2**30, 2**30), (2**31 - 1, 2**31 - 1), (17, 1):
        with pytest.raises(sw.Error, match=r"^report: at these sizes, it would pass the limit"):
            call(executable, *empty(*lengths))
    with pytest.raises(sw.Error, match=r'^input "z" must be n x 0, and no extent'):
        call(executable, *empty(1, 2**40))
    assert call(executable, *empty(2**30, 0))[0].tolist() == [0, 0]


def test_a_wrong_rank_or_extent_names_the_input():
    executable = build(reported_sizes(["m"]))
    for shape in (3,), (3, 1):
        with pytest.raises(sw.Error, match='input "z" must be n x 0, but is 3'):
            executable.at(((2, 0), shape))


def random_plan(generator, count=12):
    """Launches on buffers of random open sizes, with their memory planned."""
    m, n = symbol("m"), symbol("n")
    sizes = [m * 9, n * 40, m * n, (m - 3) * 16, n // 2 + 5, 100]
    buffers = [plan.ArenaOp.of(sizes[i], "float32") for i in generator.integers(6, size=count)]
    module = reported_sizes(["m"])
    block, *_ = plan.main_function(module).body.blocks
    block.insert_ops_before(buffers, block.last_op)
    for time in range(count):
        taken = [buffers[i].buffer for i in {time, *generator.integers(time + 1, size=2)}]
        launch = plan.LaunchOp.of(f"k{time}", taken, sources=[], strategy="", macs=0)
        launch.complete(plan.Needs(1, (), ()), [])
        block.insert_op_before(launch, block.last_op)
        types = [*launch.operand_types, IndexType(), IndexType()]
        module.body.block.add_op(func.FuncOp.external(f"k{time}", types, []))
    pipeline.run(module, [pipeline.Step(PlanMemory(), "affine")])
    return module


@pytest.mark.parametrize("seed", range(5))
def test_buffers_that_are_live_together_overlap_at_no_size(seed):
    module = random_plan(np.random.default_rng(seed))
    summary, lives = summarise(module), plan.lifetimes(module)
    table = program(summary, targets.host(), defaultdict(int), 0, []).words
    words = (ctypes.c_size_t * len(table))(*table)
    measure = build(reported_sizes(["m"])).kernels[abi.MEASURE]
    function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(measure.address)
    for m, n in (8, 8), (0, 0), (1, 300), (300, 1), (2, 17):
        copy, shapes, places = type(words)(), [(m, 0), (n, 0)], {}
        assert function(words, copy, measuring.tensors(shapes), measuring.tensors([()])) == 0
        fixed = summary.at(shapes)
        assert copy[Head.ARENA_BYTES] == fixed.arena_bytes
        for number, (op, _) in list(enumerate(plan.launches(module)))[1:]:
            first = copy[len(Head) + number * len(Launch) + Launch.FIRST_ARGUMENT]
            for i, argument in enumerate(fixed.launches[number].arguments):
                assert copy[first + 2 * i + 1] == argument.position
                end = argument.position + argument.bytes
                assert end <= fixed.arena_bytes
                places[op.operands[i].owner] = range(argument.position, end)
        for a, b in itertools.combinations(places, 2):
            assert not ({*lives[a]} & {*lives[b]} and {*places[a]} & {*places[b]})


def test_little_work_gets_few_threads():
    executable = build(outer_sums())
    parts = [
        executable._measured(((length,), (length,))).table[len(Head) + Launch.PARTS]
        for length in (20, 250, 20000)
    ]
    assert parts[0] == 1 < parts[1] < 250 < parts[2]


def test_the_workspace_grows_is_reused_and_shrinks(monkeypatch):
    executable, sizes, allocate = build(outer_sums()), [], executables.allocate
    monkeypatch.setattr(executables, "allocate", lambda size: sizes.append(size) or allocate(size))
    for length in range(1, 1001):
        call(executable, *vectors(length, 16))
    assert len(sizes) < 40
    assert 2 * 1000 * 64 <= sizes[-1] < 3 * 1000 * 64
    assert executable._measured.cache_info().currsize == measuring.KEPT_SHAPES
    for _ in range(executables.SMALL_CALLS):
        call(executable, *vectors(2, 16))
    assert sizes[-1] == 5 * 64


@pytest.mark.parametrize("target", ["host", "rasp4b"])
def test_an_open_library_loads(tmp_path, target):
    need(target)
    export(outer_sums('{m} reaches 2 else "too few" from "pool"', target=target), tmp_path / "a.so")
    model = load_or_emulate(tmp_path / "a.so", threads=2)
    if target == "host":
        model = pickle.loads(pickle.dumps(model))
    assert [spec.shape for spec in (*model.inputs, *model.outputs)] == [("m",), ("n",), ("m", "n")]
    for lengths in (2, 3), (40, 7):
        x, z = vectors(*lengths)
        assert_array_equal(model(x, z), x[:, None] + z + 3)
    with pytest.raises(sw.Error, match=r"^pool: too few"):
        model(*vectors(1, 3))
    manifest = re.search(rb'\{"format": "stepwell".*?\0', (tmp_path / "a.so").read_bytes())
    assert json.loads(manifest[0][:-1])["format_version"] == 2
