"""Proof that the fuzzer of networks accepts only rounding, shrinks a fault, and can be resumed."""

import fuzz
import numpy as np
import pytest
from ledger import Ledger
from networks import running
from networks.draft import Draft
from networks.generating import generate
from networks.judging import Judge
from networks.network import CUT, EXACT, Network
from settings import Setting

from checking import onnxruntime_results
from isolating import Isolated, WrongResult
from stepwell.passes.graph import fold_batch_norm

pytestmark = [pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"), pytest.mark.host_only]
X = np.float32([[0.5, 1.5, 2.25, 3]])


def rounding(op, operand):
    """2 * round(op(X, operand)), with the names of the rounded tensor and of the result."""
    d = Draft(0)
    x = d.given([X], d.constant(X).grid)
    rounded = d.op("Round", d.op(op, x, operand))
    d.output(result := d.op("Mul", rounded, 2.0))
    return Network.of(d.model(), [{x.name: X}]), rounded.name, result.name


def judged(network, results):
    results = {name: np.float32([values]) for name, values in results.items()}
    return Judge(network, results).check(network.calls[0], results)


def test_a_tie_may_tip_only_where_its_operand_is_inexact():
    network, cut, result = rounding("Div", 1.0)
    assert CUT in {node.doc_string for node in network.nodes}
    judged(network, {cut: [0, 2, 2, 3], result: [0, 4, 4, 6]})
    judged(network, {cut: [1, 1, 2, 3], result: [2, 2, 4, 6]})
    for wrong in [
        {cut: [0, 2, 3, 3], result: [0, 4, 6, 6]},  # 2.25 is no tie.
        {cut: [1, 2, 2, 3], result: [0, 4, 4, 6]},  # What follows does not agree with the cut.
        {cut: [0, 2, 2, 3], result: [0, 4, 4, 6.001]},
        {cut: [0, 2, 2, 3], result: [0, 4, 4, np.nan]},
    ]:
        with pytest.raises(WrongResult):
            judged(network, wrong)
    network, _, result = rounding("Mul", 1.0)
    assert EXACT in {node.doc_string for node in network.nodes}
    judged(network, {result: [0, 4, 4, 6]})
    with pytest.raises(WrongResult):
        judged(network, {result: [2, 4, 4, 6]})


def test_networks_have_10_to_60_ops_and_follow_from_their_seeds():
    networks = [*map(generate, range(20))]
    assert all(10 <= network.op_count <= 60 for network in networks)
    assert generate(7).model == networks[7].model != networks[8].model


def test_a_fault_in_a_pass_is_caught_and_shrunk_to_a_file(tmp_path, monkeypatch):
    d = Draft(0)
    x = d.op(
        "Relu", d.op("Conv", d.input([(1, 2, 5, 5)]), np.float32(d.numbers.random((3, 2, 1, 1))))
    )
    y = d.op("BatchNormalization", x, *np.float32(d.numbers.uniform(0.5, 1, (4, 3))))
    d.output(d.op("Add", x, y))
    network = Network.of(d.model(), [{each.name: each.arrays[0] for each in d.inputs}])
    setting = Setting(opt_level=1, threads=2)
    along = fold_batch_norm._along
    monkeypatch.setattr(fold_batch_norm, "_along", lambda a, *rest: along(a * 1.001, *rest))
    with Isolated(lambda _: running.attempt(network, setting)) as isolated:
        assert isolated(None).kind == "wrong"
    fuzz.record(tmp_path / "case", *fuzz.shrink(network, setting, "", running.attempt))
    small = Network.load(tmp_path / "case.onnx")
    assert [node.op_type for node in small.nodes] == ["BatchNormalization"]
    assert (tmp_path / "case.txt").read_text().startswith(str(Setting(opt_level=1)))
    np.testing.assert_allclose(onnxruntime_results(small.model, *small.calls)[y.name], *y.arrays)


def test_a_ledger_gives_each_seed_to_one_process_once(tmp_path):
    def noted(ledger, seed, outcome):
        ledger.add(seed=seed, outcome=outcome, commit="", seconds=1, target="host", reached=[])

    ledger = Ledger(tmp_path / "ledger")
    noted(ledger, 0, "wrong")
    seeds = ledger.untried(range(4))
    assert next(seeds) == 1

    def other(_):
        own = Ledger(tmp_path / "ledger")
        noted(own, seed := next(own.untried(range(4))), "passed")
        own.close()
        return seed

    with Isolated(other) as isolated:
        assert isolated(None).value == 2
    assert [*seeds] == [3]
    noted(ledger, 0, "passed")
    assert ledger.summary().startswith(
        "2 seeds: passed 2\nFailing: []\nFailed once, and pass now: [0]"
    )
    ledger.close()
