"""`quantize`, from top to bottom: read, calibrate, choose, check, write."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

from onnx import ModelProto

from ..driver import sources
from ..errors import Error, require
from ..frontends import detect
from ..frontends.source import named
from ..locks import LOCK
from ..runtime.accuracy import TOLERANCE
from ..runtime.files import require_writable, sparing_inputs
from ..runtime.latency import Latency, cpu_name, latencies
from ..runtime.model import Model, thread_count
from ..runtime.progress import progress, report
from ..samples.reading import read_samples
from . import blocks, files, int8
from .calibration import Statistics
from .layers import Site, find_sites
from .network import Edit, Network
from .notes import notes_on
from .outcome import Kept, Outcome
from .selection import Plans, Selection, Unit, Way
from .simulation import Simulation
from .trials import Trials

# The held-out samples also choose the layers, so other inputs fare worse. This leaves them room.
_AIM = 0.7
_ATTEMPTS = 5


def quantize(
    model: Any,
    samples: Any,
    output: str | os.PathLike[str],
    *,
    tolerance: float | None = None,
    bits: int = 8,
    outputs: Sequence[str] | None = None,
    threads: int | None = None,
    **fitting: Any,
) -> Outcome:
    """Write a quantised copy of a float ONNX model. The result prints as a report.

    Args:
        model: The path or the bytes of an ONNX file, or a `ModelProto`.
        samples: Real inputs, in any form that `read_samples` takes. With `bits=4` it may be None,
            and then no error is measured.
        output: The path of the new file.
        tolerance: The most error of any output, on samples that are held out of calibration: the
            RMS difference over the float result's standard deviation. By default it is 0.2.
        bits: 8 gives a QDQ file. 4 quantises only weights, by blocks, as suits language models.
        outputs: The tensors whose error counts, if not the model's outputs.
        threads: For the runs and the timing. By default, the cores that this process may use.
        **fitting: For photographs and sound: `mean`, `std` and the others of `read_samples`.
    """
    require(bits in (4, 8), f"bits must be 8 or 4, not {bits!r}")
    is_number = isinstance(tolerance, Real) and 0 <= float(tolerance) < float("inf")
    require(tolerance is None or is_number, f"tolerance must be 0 or more, not {tolerance!r}")
    is_blind = bits == 4 and tolerance is None and outputs is None
    require(samples is not None or is_blind, "give samples of the model's real inputs")
    path, threads = Path(output), thread_count(threads)
    model = Path(model) if isinstance(model, str | os.PathLike) else model
    with sparing_inputs(), progress("quantising"):
        with LOCK:
            source = sources.read(model)
            imported = sources.import_model(source, outputs=outputs)
        is_onnx = isinstance(model, Path | bytes | ModelProto)
        if not is_onnx or detect.format_of_model(model) != "onnx":
            raise Error(f"{source.label}: only ONNX models can be quantised. Export it as ONNX.")
        given = None if samples is None else read_samples(samples, imported.inputs, **fitting)
        require_writable(path)
        with named(source.label):
            network = files.read(model, files.PER_CHANNEL_OPSET if bits == 8 else 0)
            sites = _sites(network, bits, imported.output_names)
        if given is None:
            return _write_unmeasured(network, sites, path)
        trials = Trials(source, given, outputs, threads)
        tolerance = TOLERANCE if tolerance is None else float(tolerance)
        with named(source.label):
            trials.require_varied_outputs()
            found = _search(network, sites, bits, trials, tolerance)
        report("timing")
        calls = [partial(m.run, trials.typical) for m in (trials.float_model, found.compiled)]
        before, after = (Latency(time, cpu_name(), threads) for time in latencies(calls, 3, 0.2))
        kept = [
            Kept(layer.name, layer.op, unit.error)
            for unit in found.kept
            for member in unit.members
            for layer in member.site.layers
        ]
        outcome = Outcome(
            path=str(path),
            bytes=files.write(found.model, path),
            bits=bits,
            layers=found.layers - len(kept),
            kept=tuple(kept),
            kept_bits=found.kept_bits,
            calibrated=len(trials.calibrating),
            held_out=len(trials.held_out),
            tolerance=tolerance,
            errors=found.errors,
            before=before,
            after=after,
        )
        return replace(outcome, notes=notes_on(outcome, network, trials.outputs, len(given)))


def _sites(network: Network, bits: int, outputs: Sequence[str]) -> list[Site]:
    """Those that the outputs depend on. The error of any other could not be measured."""
    needed = Edit(network).needed(outputs)
    takes = int8.takes if bits == 8 else blocks.takes
    if sites := find_sites(network, lambda layer: layer.index in needed and takes(layer)):
        return sites
    ops = "Conv, Gemm or MatMul" if bits == 8 else "Gemm or MatMul"
    raise Error(
        f"nothing to quantise: outside branches and loops, it has no {ops} with constant float32 "
        "weights that would gain. If it is quantised already, or in 16 bits, start from the "
        "float32 file."
    )


def _edited(network: Network, plans: Plans, bits: int) -> ModelProto:
    edit = Edit(network)
    for plan in plans.values():
        plan.write(edit)
    if bits < 8:
        blocks.write_tables(edit)
    return edit.model()


def _write_unmeasured(network: Network, sites: Sequence[Site], path: Path) -> Outcome:
    plans = {}
    for number, site in enumerate(sites, 1):
        report(f"rounding weights, {number} of {len(sites)}")
        plans[site] = blocks.plan(site, 4)
    size = files.write(_edited(network, plans, 4), path)
    note = "With no samples, the error is not measured. Give some, and it is also made smaller."
    return Outcome(str(path), size, 4, sum(len(site.layers) for site in sites), notes=(note,))


@dataclass(frozen=True)
class _Found:
    """Of the `layers` that could be quantised, those of the `kept` units have `kept_bits`."""

    model: ModelProto
    compiled: Model
    errors: dict[str, float]
    layers: int
    kept: Sequence[Unit]
    kept_bits: int


def _search(
    network: Network, sites: Sequence[Site], bits: int, trials: Trials, tolerance: float
) -> _Found:
    """Plans are chosen on the simulation, and the last word is that of the file's own code."""
    members = [member for member in trials.calibrate(network, sites) if member.is_usable]
    require(members, "its layers read only zeros, or infinities. Give real inputs as samples.")
    members = int8.worthwhile(members) if bits == 8 else members
    simulation = Simulation(network, [member.site for member in members], rounds_data=bits == 8)
    simulated = trials.compiled(simulation.model(trials.outputs), trials.outputs)

    def error(plans: Plans, most: int | None) -> float:
        return max(trials.errors(simulated, simulation.feeds(plans), most).values())

    aim = _AIM * tolerance
    # Below 8 bits, a layer that is kept gets 8, unless that leaves too little room for the rest.
    if_kept: Plans = {each.site: blocks.plan(each.site, 8) for each in members if bits < 8}
    if if_kept and error(if_kept, None) > aim / 2:
        if_kept = {}
    selection = Selection(members, _ways(bits), if_kept, error)
    if not selection.plans(selection.kept(aim)):
        aim = tolerance  # A file with no room to spare is better than none.
    for _ in range(_ATTEMPTS):
        kept = selection.kept(aim)
        if not (plans := selection.plans(kept)):
            break
        model = _edited(network, plans, bits)
        compiled = trials.compiled(model)
        errors = trials.errors(compiled)
        if (worst := max(errors.values())) <= tolerance:
            layers = sum(len(member.site.layers) for member in members)
            return _Found(model, compiled, errors, layers, kept, 8 if if_kept else 32)
        # The simulation was too hopeful. Ask as much more of it as the file missed by.
        tightening = max(_AIM * tolerance / worst, 0.5)
        aim = min(aim, selection.error(kept)) * tightening
    errors = trials.errors(simulated, simulation.feeds(selection.plans([])))
    raise _no_gain(errors, tolerance)


def _ways(bits: int) -> list[Way]:
    def in_blocks(statistics: Statistics) -> blocks.BlockPlan:
        return blocks.plan(statistics.site, bits, statistics)

    return [in_blocks] if bits < 8 else [partial(int8.plan, width=w) for w in int8.WIDTHS]


def _no_gain(errors: dict[str, float], tolerance: float) -> Error:
    name = max(errors, key=errors.__getitem__)
    if errors[name] == float("inf"):
        return Error(
            f'quantising changes the shape of output "{name}", or which of its values are finite. '
            "Name earlier tensors to measure, with --tensor or `outputs`."
        )
    return Error(
        f"a tolerance of {tolerance:g} leaves no gain: no layer can be quantised within it. With "
        f'all of them, output "{name}" has an error of {errors[name]:.2g}. Raise the tolerance, '
        "or if it holds decisions, measure an earlier tensor with --tensor or `outputs`."
    )
