"""One compile, from top to bottom: source, graph, passes, kernels, executable."""

import gc

from xdsl.dialects.builtin import ModuleOp

from .. import pipeline, targets
from ..dialects import plan
from ..dialects.array import Constant, ConstantAttr
from ..dialects.signature import open_sizes
from ..locks import LOCK
from ..lowering import launch_table, launches
from ..passes.staged import STAGES, Stage, stage_of
from ..runtime import Executable, abi, paging, system, weights
from ..runtime.hosts import HOST
from ..runtime.model import thread_count
from ..schedules import choices
from . import export, kernels, workers
from .cache import graphs, keys
from .jit import Linked, shared_interpreter
from .options import Options
from .sources import check_limits

# Whether the IR is verified after each pass even without `check=True`. The tests turn it on.
ALWAYS_VERIFIES = False
_WORTH_TRIMMING_BYTES = 4 << 20


def build(module: ModuleOp, options: Options, is_on_disk: bool = False) -> Executable:
    """Compile a module, which this uses up. One that came from files may be in the disk cache."""
    with LOCK:
        if is_on_disk and keys.is_usable(options) and graphs.is_built_in(module):
            return graphs.cached(module, options, lambda: build_afresh(module, options, True))
        return build_afresh(module, options)


def build_afresh(module: ModuleOp, options: Options, stores_kernels: bool = False) -> Executable:
    target = targets.lookup(options.target)
    threads = min(thread_count(options.threads), abi.MAX_THREADS)
    verifies = _verifies(options)
    if options.on or not targets.runs_on_host(target):
        lower(module, "affine", options)
        return export.runnable(module, threads, options.on)

    with LOCK, system.without_collection(), workers.shared() as children:
        if len(plan.main_function(module).body.block.ops) >= workers.WORTH_OPS:
            children.start()

        # The passes that see the whole model: as far as its kernels, or a user's last pass.
        steps = _steps(options)
        wanted = ["kernels", stage_of(module), *(step.stage for step in steps if step.is_users)]
        whole = STAGES[max(map(STAGES.index, wanted))]
        lower(module, whole, options)

        # The rest of the pipeline runs on each kernel alone. Meanwhile, weights are packed.
        batch = kernels.Batch(module, children, stores_kernels, verifies)
        batch.begin()
        placed = _place_weights(module)
        interpreter = shared_interpreter(batch.interpreter)
        has_flow = not all(isinstance(op, plan.LaunchOp) for op, _ in plan.actions(module))
        measure = {abi.MEASURE: batch.measure()} if has_flow or open_sizes(module).symbols else {}
        functions = batch.finish() | measure

        # The plan learns what the kernels' loops need, and gets its memory.
        if whole == "kernels":
            ours = pipeline.cut(pipeline.steps(), "kernels", "loop")
            pipeline.run(module, ours, verifies=verifies)
        summary = launches.summarise(module)

    digests = [constant.digest for constant in summary.constants]
    program = launch_table.program(summary, target, {name: name for name in functions}, 0, digests)
    texts = abi.status_texts(summary, program.refusals)
    return Linked(summary, interpreter, program.words, functions, placed, texts, threads)


def lower(module: ModuleOp, stage: Stage, options: Options) -> None:
    """Take a whole module down to the end of a stage, in place."""
    target = targets.lookup(options.target)
    check_limits(module, target.index_bits)
    targets.attach(module, target)
    steps = pipeline.cut(_steps(options), stage_of(module), stage)
    with LOCK, choices.following(options.tuned):
        pipeline.run(module, steps, verifies=_verifies(options), compares=options.check)


def _verifies(options: Options) -> bool:
    return options.check or ALWAYS_VERIFIES


def _steps(options: Options) -> list[pipeline.Step]:
    threads = thread_count(options.threads)
    return pipeline.steps(
        options.opt_level, options.passes, threads, options.precision, options.disabled_passes
    )


def _place_weights(module: ModuleOp) -> dict[str, weights.Placed]:
    """Afterwards the weights are held as the model gave them, and as kernels read them, only."""
    constants, sizes = {}, {}
    for op in launches.constant_ops(module):
        key, constant = op.value.data.key, op.value.data
        constants[key], sizes[key] = constant, int(op.bytes)
        op.value = ConstantAttr(Constant.named(key, constant.shape, constant.dtype))
    placed = weights.filled(sizes, lambda key, room: constants[key].write(room))
    constants.clear()
    paging.release()
    # Each stage's IR holds a copy of the weights, in reference cycles. None of it is old yet.
    gc.collect(1)
    if sum(sizes.values()) > _WORTH_TRIMMING_BYTES:
        HOST.trim_heap()
    return placed
