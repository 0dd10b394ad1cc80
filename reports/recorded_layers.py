"""The layers of a `.mlir` file or an expression, whose values have no names but their nodes'."""

from collections import Counter
from dataclasses import replace

from ..frontends.builder.recording import Recording
from ..frontends.builder.steps import Flow, Step
from ..frontends.contents import Listed
from ..runtime.credit import name_and_op


def with_layers(recording: Recording) -> tuple[Recording, list[Listed]]:
    """A copy in which each layer's result can be asked for, and those layers.

    A layer is the ops that came from one node, up to a result that another node reads.
    """
    steps = dict(enumerate(recording.steps))
    sources = {
        number: step.source or step.op if isinstance(step, Step) else step.header.source
        for number, step in steps.items()
        if isinstance(step, Step | Flow)
    }
    operands = {n: step.operands for n, step in steps.items() if isinstance(step, Step | Flow)}
    shown = {recording.results[name] for name in recording.output_names}
    shown |= {r for n, own in operands.items() for r in own if sources.get(r[0]) != sources[n]}
    names = {(number, 0): step for number, step in steps.items() if isinstance(step, str)}
    results = {number: list[tuple[int, int]]() for number in sources}
    for reference in sorted(shown):
        results.get(reference[0], []).append(reference)
    reads, nodes, counts = dict[int, tuple[str, ...]](), [], Counter[str]()
    for number, source in sources.items():
        found = ((names[r],) if r in names else reads.get(r[0], ()) for r in operands[number])
        reads[number] = tuple(dict.fromkeys(name for each in found for name in each))
        for reference in results[number]:
            counts[source] += 1
            names[reference] = f"{source} #{counts[source]}"
        if writes := tuple(names[reference] for reference in results[number]):
            nodes.append(Listed(*name_and_op(source), "", reads[number], writes))
    named = {name: reference for reference, name in names.items()}
    return replace(recording, results=named | recording.results), nodes
