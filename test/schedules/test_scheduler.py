"""Strategies only propose, equal stages share the work, and costs follow the target."""

from dataclasses import replace

import numpy as np
import pytest

import stepwell as sw
from checking import random
from stepwell import te
from stepwell.dialects.graph import contractions, sparse
from stepwell.schedules import Loops
from stepwell.schedules.analysis.structure import structure_of
from stepwell.schedules.scheduler import Scheduler
from stepwell.targets import TARGETS

V3 = TARGETS["x86-64-v3"]


def stage_of(op, *operands, **attributes):
    (result,) = op.expand(operands, op.bind(attributes))
    return result.stage


def dense(seed=0, rows=24, dtype="float32"):
    weight = te.constant(random((48, 32), seed=seed).astype(dtype))
    return stage_of(contractions.dense, te.Tensor((rows, 32), dtype), weight)


def conv():
    """Its input is transposed, and its weight packed."""
    data, weight = te.Tensor((1, 32, 8, 8), "float32"), te.constant(random((16, 32, 1, 1)))
    return stage_of(contractions.conv, data, weight)


def pruned():
    matrix = random(16), np.arange(16, dtype="int32"), np.arange(17, dtype="int32")
    return stage_of(sparse.sparse_dense, te.Tensor((32, 16), "float32"), *map(te.constant, matrix))


def scaled(x, factor):
    return te.compute(x.shape, lambda i, j: x[i, j] * factor).stage


@pytest.mark.parametrize("make", [dense, conv, pruned])
def test_only_applying_a_proposal_changes_a_stage(make):
    stage, scheduler = make(), Scheduler(V3)
    bodies, inputs = stage.bodies, stage.inputs
    assert scheduler.cycles(stage, stage.shape) > 0
    proposal = scheduler.propose(stage)
    assert (stage.bodies, stage.schedule, stage.results[0].stage) == (bodies, None, stage)
    proposal.apply(stage)
    assert stage.schedule == proposal.schedule
    assert stage.inputs != inputs


def test_pack_only_notes_a_copy():
    stage = dense()
    bodies, loops = stage.bodies, Loops(stage)
    loops.pack(loops.operands[1], (0, 8), 1, 0)
    assert stage.bodies == bodies
    assert len(loops.copies) == 1


def test_equal_stages_share_a_proposal_and_keep_their_own_weights():
    first, second, scheduler = dense(0), dense(1), Scheduler(V3)
    second.name, weight = "another", second.inputs[1]
    proposal = scheduler.propose(first)
    proposal.apply(first)
    assert scheduler.propose(second) is proposal
    proposal.apply(second)
    assert second.inputs[1].stage.inputs == [weight]


def test_whatever_a_strategy_may_look_at_is_in_the_structure():
    square = te.Tensor((8, 8), "float32")
    stages = [
        *(dense(), dense(rows=25), dense(dtype="float64"), scaled(square, 2), scaled(square, 3)),
        scaled(te.constant(random((8, 8))), 2),
        scaled(replace(square, layout=te.Layout.of([1, 0])), 2),
        te.compute((8, 8), lambda i, j: square[j, i] * 2).stage,
        te.compute((8, 8), lambda i, j: square[i, j // 2] * 2).stage,
        te.compute((8, 8), lambda i, j: square[i, j] + 2).stage,
    ]
    assert len(set(map(structure_of, stages))) == len(stages)


def test_a_targets_costs_steer_the_choice():
    y = sw.nn.conv2d(sw.var("x", (1, 256, 14, 14)), random((256, 256, 3, 3)), padding=1)

    def text(**costs):
        return sw.compile(y, target=replace(V3, name="mine", **costs)).ir("te")

    assert "tensor<6x6x" in text() and "parallel" in text()
    assert "tensor<6x6x" not in text(memory_bandwidth=1)  # F(4,3) has the most weights to read.
    assert "parallel" not in text(least_threaded_cycles=2**30)
