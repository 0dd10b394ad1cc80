"""How a profile reads. Its kernels are made up, so that nothing is timed."""

from xml.etree import ElementTree

import pytest

from stepwell.reports import plots
from stepwell.runtime.columns import Column, table
from stepwell.runtime.profile import KernelTime, Profile

CONV = "conv (contraction 6x16)"


def kernel(sources, strategy=CONV, ms=1.0, macs=10**6, op="conv"):
    name, roofs = f"kernel_{op}_0123456789abcdef", {"peak_macs": 4e9, "peak_bytes": 1e9}
    return KernelTime(name, (*sources,), strategy, ms / 1e3, macs, 0.5, "memory", 1, 999, **roofs)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (kernel(["gate (Mul)", "stem (Conv)", "act (Relu)"]), "stem (Conv)"),
        (kernel(["q (QuantizeLinear)", "/a/Conv (Conv)", "/b/Conv (Conv)"]), "/a/Conv +1"),
        (
            kernel(["qk (MatMul)", "p (Softmax)"], "exp (vector)", macs=0, op="softmax"),
            "p (Softmax)",
        ),
        (kernel(["flat (Reshape)", "sum (Add)"], "add (vector)", macs=0, op="add"), "sum (Add)"),
        (kernel(["stem (Conv)"], "add halo (vector)", macs=0), "stem (Conv): layout copy"),
        (kernel([], "copy output (vector)", macs=0), "layout copy"),
        (kernel([], "mine (vector)", op="mine"), "mine"),
    ],
)
def test_a_kernel_is_named_for_the_layer_that_does_its_work(given, name):
    assert [layer.name for layer in Profile((given,)).layers] == [name]


def test_layers_are_sorted_and_hold_all_their_kernels():
    kernels = kernel(["a (Conv)"], ms=2), kernel(["b (Conv)"], ms=3), kernel(["a (Conv)"], ms=2)
    rows = [line.split()[:4] for line in str(Profile(kernels)).splitlines()[1:3]]
    assert rows == [["a", "(Conv)", "4.000", "57.1"], ["b", "(Conv)", "3.000", "42.9"]]


@pytest.mark.parametrize("width", [60, 80, 132])
def test_a_long_profile_fits_and_loses_no_time_or_strategy(width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    kernels = [kernel([f"{'block/' * 40}{n}\n\x1b (Conv)"], ms=3) for n in range(30)]
    kernels.append(kernel(["past (Concat)"], "concat (append)", ms=10, macs=0, op="concat"))
    kernels.append(kernel(["pruned (Conv)"], "conv (sparse 1x56)", ms=0))
    profile = Profile((*kernels,))
    lines = str(profile).splitlines()
    assert max(map(len, lines)) <= width and all(line.isprintable() for line in lines)
    assert lines[1].endswith("append") and "sparse" in lines[-1]
    assert lines[26].split()[:4] == ["7", "more", "18.000", "18.0"]
    assert "sparse 1x56" in profile.table(rows=None)


def test_a_profile_of_no_kernels(tmp_path):
    assert "total" in str(Profile(()))
    plots.draw(Profile(()), "empty", tmp_path / "plot.pdf")
    assert (tmp_path / "plot.pdf").read_bytes().startswith(b"%PDF")


def test_wide_characters_take_two_places():
    printed = table([Column("name", least=4), Column("n", is_number=True)], [("畳" * 9, "1")], 12)
    assert printed.splitlines() == ["name       n", "...畳畳畳  1"]


def test_names_in_a_plot_stay_text(tmp_path):
    name = r"$\nonsense{$ <&--> 畳" + "\0"
    plots.draw(Profile((kernel([f"{name} (Conv)"]),)), name, tmp_path / "plot.svg")
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")
