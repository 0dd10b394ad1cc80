"""The one way to test an import with open extents: at many sizes, through the evaluator."""

import numpy as np

import stepwell as sw
from checking import assert_same, random
from stepwell import evaluator, pipeline, targets
from stepwell.driver import sources
from stepwell.passes.verification import verify


def open_module(model, typical=None, **options):
    """Raises `NeedsPins` unless one graph serves all sizes."""
    imported = sources.import_model(model, **options)
    shapes = [spec.shape for spec in imported.inputs]
    typical = typical or [[e if isinstance(e, int) else 32 for e in shape] for shape in shapes]
    module = imported.open_module(shapes, {}, tuple(map(tuple, typical)))
    verify(module)
    return module


def lowered(module, stage, target="x86-64-v3"):
    module = module.clone()
    targets.attach(module, target)
    pipeline.run(module, pipeline.cut(pipeline.steps(), "graph", stage), verifies=True)
    return module


def inputs_for(model, sizes):
    """Seeded inputs. `sizes` has a number for each open extent's name."""
    specs = sources.import_model(model).inputs
    return {
        spec.name: random([sizes.get(e, e) for e in spec.shape], spec.dtype, seed)
        for seed, spec in enumerate(specs)
    }


def outcome(compute, *arguments):
    try:
        return compute(*arguments)
    except sw.Error as error:
        return error


def agrees_with_fixed(
    model, many_sizes, *, may_refuse=None, reference=None, least=1, tolerance=2e-5
):
    """The open graph gives what a fixed import gives, and refuses what that refuses.

    It refuses nothing else, unless `may_refuse(sizes)`. Where no size is 0, the results are also
    those of `reference(feeds)`. It must take at `least` that many of the sizes.
    """
    module, imported, taken = open_module(model), sources.import_model(model), 0

    def at_fixed_sizes(arrays):
        return evaluator.evaluate_module(imported.module([a.shape for a in arrays], {}), arrays)

    for sizes in many_sizes:
        feeds = inputs_for(model, sizes)
        arrays = list(feeds.values())
        got = outcome(evaluator.evaluate_module, module, arrays)
        wanted = outcome(at_fixed_sizes, arrays)
        if isinstance(got, sw.Error):
            is_excused = may_refuse is not None and may_refuse(sizes)
            assert isinstance(wanted, sw.Error) or is_excused, f"{sizes} is refused: {got}"
            continue
        assert not isinstance(wanted, sw.Error), f"{sizes} is taken, though {wanted}"
        results = dict(zip(imported.output_names, got, strict=True))
        assert_same(results, wanted, tolerance, tolerance, f"at {sizes}")
        if reference is not None and all(np.size(array) for array in (*arrays, *got)):
            assert_same(results, reference(feeds), tolerance, tolerance, f"at {sizes}")
        taken += 1
    assert taken >= least


def random_sizes(names, count=12, largest=13, seed=0):
    """All 0, all 1, and then seeded ones."""
    generator = np.random.default_rng(seed)
    rows = [
        [0] * len(names),
        [1] * len(names),
        *generator.integers(0, largest + 1, (count, len(names))),
    ]
    return [dict(zip(names, map(int, row), strict=True)) for row in rows]
