"""One trial of a network: compile it as a user does, call it under guard, and judge the results."""

import random
from dataclasses import replace

import guarding
from settings import Setting, is_runnable

import stepwell as sw
from isolating import WrongResult
from stepwell import pipeline
from stepwell.targets.intrinsics import halves

from .judging import Judge
from .network import CUT, EXACT, bodies


def setting_for(network, seed):
    # Each target has its own instructions for packed weights, which few networks have.
    is_packed = any(node.op_type == "MatMulNBits" for node in network.nodes)
    setting, draw = Setting.of(seed, 0.4 * is_packed), random.Random(f"network {seed}")
    if (choice := random.Random(f"disabled {seed}")).random() < 0.12:
        setting = replace(setting, disabled_passes=tuple(choice.sample(pipeline.OPTIONAL, 3)))
    board = random.Random(f"board {seed}").choice([*[None] * 12, "cortex-m4", "cortex-m55"])
    has_flow = any(map(bodies, network.nodes))
    if board and is_runnable(board) and not (network.is_open or has_flow):
        return replace(setting, target=board, vectors=None, threads=1)
    # Only a network with no steps may multiply in 16 bits.
    has_steps = any(node.doc_string in (EXACT, CUT) for node in network.nodes)
    precision = draw.choice([None, "float16", "bfloat16"])
    if has_steps or setting.opt_level < 3 or not halves.multiplies(setting.machine(), precision):
        return setting
    return replace(setting, precision=precision)


def _typical(network, seed):
    """Shapes to schedule for: those of any call, and perhaps with a larger batch or image."""
    if seed is None or not network.is_open:
        return None
    feeds, shapes = random.Random(seed).choice(network.calls), {}
    for port in network.model.graph.input:
        axes = zip(port.type.tensor_type.shape.dim, feeds[port.name].shape, strict=True)
        shapes[port.name] = [
            extent * random.Random(f"{seed} {axis.dim_param}").choice([1, 1, 2, 8])
            if axis.dim_param
            else extent
            for axis, extent in axes
        ]
    return shapes


def attempt(network, setting):
    """Raises, or kills the process, if the compiler is at fault."""
    with setting.biased():
        model = sw.compile(
            network.model,
            target=setting.machine(),
            threads=setting.threads,
            opt_level=setting.opt_level,
            precision=setting.precision,
            disabled_passes=setting.disabled_passes,
            typical=_typical(network, setting.open_seed),
            carry=network.carry or None,
        )
        results = [_guarded(model, feeds, setting) for feeds in network.calls]
    judge = Judge(network, results[0], setting.precision)
    return max(map(judge.check, network.calls, results))


def _guarded(model, feeds, setting):
    """The outputs, which must not depend on the threads or on what memory held before."""
    inputs = {spec.name: guarding.copy(feeds[spec.name], at_end=True) for spec in model.inputs}
    with guarding.workspaces(at_end=True, poison=0xFF):
        results = model.run(inputs)
    if any(copy.tobytes() != feeds[name].tobytes() for name, copy in inputs.items()):
        raise WrongResult("an input was changed")
    arrays = [*inputs.values()]
    executable = model._serving(arrays)[0].executable
    if setting.is_native and not executable.summary.has_flow and not executable.summary.carried:
        guarding.require_replays(executable, arrays, results.values())
    return results
