"""Random schedules. Whichever of them the compiler accepts must compute the right result."""

from contextlib import suppress
from dataclasses import replace

import stepwell as sw
from stepwell.dialects.te.schedule import Mark
from stepwell.runtime.extents import is_open
from stepwell.schedules import Loops, kernels
from stepwell.schedules.analysis import legality

_MOST_UNROLLED = 12


def schedule_at_random(program, random):
    kernels.own_outputs(program)
    stages, ports = program.stages(), program.ports()
    free = [stage for stage in stages if stage.schedule is None]
    for stage in free:
        stage.schedule = _legal(stage, random)
    placed = kernels.placements(stages)
    for stage in reversed(free):
        if random.random() < 0.7 and not {*stage.results} & {*ports, *placed}:
            alone, depth = stage.schedule, random.choice([0, 1, 1, 1, 2, 2, 3])
            inner = _legal(stage, random, threaded=False)
            stage.schedule = inner and replace(inner, at=depth)
            try:
                kernels.kernels_of(stages)
            except sw.Error:
                stage.schedule = alone


def _legal(stage, random, threaded=True):
    for _ in range(12):
        with suppress(sw.Error):
            schedule = _edited(stage, random, threaded)
            legality.check(stage, schedule)
            if not _tiles_a_bound(stage, schedule):
                return schedule
    return None


def _tiles_a_bound(stage, schedule):
    """Lowering refuses a tile within which a loop's bounds change."""
    varying = {v for each in stage.reductions for bound in each.bounds for v in bound.variables}
    tile = [loop for loop in schedule.loops if loop.mark in (Mark.UNROLL, Mark.VECTOR)]
    return any(stage.all_axes[axis] in varying for loop in tile for axis in loop.axes)


def _edited(stage, random, threaded):
    loops, rank = Loops(stage), len(stage.axes)

    def current():
        return list(loops.schedule().loops)

    def count(loop):
        """At most how many steps the loop takes."""
        extent = 1
        for axis in loop.axes:
            extent *= stage.all_axes[axis].extent
        extent = 10**6 if is_open(extent) else extent
        steps = [s.step for s in current() if s.axes == loop.axes and s.step > loop.step]
        return -(-min([extent, *steps]) // loop.step)

    for _ in range(random.randint(0, 4)):
        group = random.choice([loops.spatial, loops.spatial, loops.reduction])
        own = [loop for loop in current() if loop in group]
        if len(own) > 1 and random.random() < 0.25:
            loops.fuse(*random.sample(own, 2))
        elif current():
            loop = random.choice(current())
            outermost = next(other for other in current() if other.axes == loop.axes)
            loops.split(outermost, random.choice([2, 2, 3, 4, 4, 5, 8, 16]))
    # Shuffle, but leave the loops of one axis in their order.
    places = sorted(random.random() for _ in current())
    places = random.sample(places, len(places)) if random.random() < 0.7 else places
    order, left = [], current()
    for _, pick in sorted(zip(places, current(), strict=True), key=lambda pair: pair[0]):
        order.append(next((loop for loop in left if {*loop.axes} & {*pick.axes}), left[0]))
        left.remove(order[-1])
    spatial = [loop for loop in order if loop.axes[0] < rank]
    sums = [loop for loop in order if loop.axes[0] >= rank]
    tile, size = [], 1
    vector = random.choice([None, spatial, spatial, sums])
    if vector and count(vector[-1]) <= 40:
        loops.vectorise(vector[-1])
        tile += [spatial.pop()] if vector is spatial else []
    while spatial and random.random() < 0.5 and size * count(spatial[-1]) <= _MOST_UNROLLED:
        size *= count(spatial[-1])
        loops.unroll(spatial[-1])
        tile.insert(0, spatial.pop())
    for loop in (loop for loop in current() if loop.axes[0] >= rank and loop.mark is Mark.SERIAL):
        if random.random() < 0.2 and size * count(loop) <= _MOST_UNROLLED:
            size *= count(loop)
            loops.unroll(loop)
    order, parallel = [*spatial, *sums], spatial[: random.choice([0, 1, 1, 2]) * threaded]
    hoisted = sums[: random.choice([0, 1, 1, 2])]  # These go outside serial loops.
    places = sorted(random.randint(len(parallel), len(spatial)) for _ in hoisted)
    for before, (place, loop) in enumerate(zip(places, hoisted, strict=True)):
        order.remove(loop)
        order.insert(place + before, loop)
    loops.reorder(*order, *tile)
    loops.parallelise(*parallel)
    return loops.schedule("random")
