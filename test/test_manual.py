"""The manual's examples run, and files that earlier versions stored still open."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import stepwell as sw
from checking import assert_same, check, onnxruntime_results, skip_unless_runnable
from stepwell import pipeline
from stepwell.compat import tvm
from stepwell.compat.tvm import relay
from stepwell.compat.tvm.contrib import graph_executor

ROOT, SAMPLES = Path(__file__).parent.parent, Path(__file__).with_name("samples")


@pytest.mark.parametrize(
    "name",
    [
        "api.md",
        *(
            pytest.param(name, marks=pytest.mark.host_only)
            for name in ("control-flow.md", "quantize.md")
        ),
    ],
)
def test_a_pages_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / name).read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert blocks
    exec("".join(blocks), {})


@pytest.mark.parametrize("name", ["builder.md", "deploy.md", "language-models.md", "streams.md"])
def test_a_pages_first_example(name):
    page = (ROOT / "docs" / name).read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})


@pytest.mark.host_only
def test_the_readmes_first_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "README.md").read_text(encoding="utf-8"), {}
    script = re.search(r"`python (examples/\S+)` writes", page)[1]
    subprocess.run([sys.executable, ROOT / script], check=True)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    expected = onnxruntime_results("resnet18.onnx", {"image": names["image"]})
    assert_same({"probabilities": names["probabilities"]}, expected, rtol=1e-2)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert not [page for page in ROOT.glob("docs/*.md") if f"(docs/{page.name}) |" not in readme]


def test_every_pass_is_listed():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    for pass_, opt_level in pipeline.built_in():
        level = f" ({opt_level})" if opt_level else ""
        assert f"`{pass_.name}`{level}" in page


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([\w./-]+\.\w+|[A-Z]+)[#)]", page.read_text(encoding="utf-8"))
    assert not [link for link in links if not (page.parent / link).exists()]


def test_a_stored_graph_of_format_1():
    """Never write the samples again: users have files just like them."""
    image = np.cos(np.arange(3 * 36, dtype=np.float32)).reshape(1, 3, 6, 6)
    filters = np.sin(np.arange(4 * 27, dtype=np.float32)).reshape(4, 3, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(image[0], [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2)
    )
    mapped = (
        np.einsum("chwrs,kcrs->khw", windows, filters) + np.float32([1, -1, 0.5, 0])[:, None, None]
    )
    pooled = np.maximum(mapped, 0).reshape(4, 3, 2, 3, 2).max(axis=(2, 4)).reshape(1, 36)
    expected = {"pooled": pooled, "softmax:0": np.exp(pooled) / np.exp(pooled).sum()}
    check(SAMPLES / "graph-1.mlir", {"image": image}, expected, opt_levels=[2])


@pytest.mark.host_only
def test_a_stored_graph_with_control_flow():
    """The positive elements, halved until they are small; or negated, if there are more than 2."""
    model = sw.compile(SAMPLES / "graph-2-flow.mlir")
    small, trips, noise = model([-1.0, 8, 2, 0])
    assert (small.tolist(), trips.tolist(), noise.shape) == ([1, 0.25], [0, 1, 2], (2,))
    assert model([1.0, 8, 2, 0])[0].tolist() == [-1, -8, -2]


def test_a_stored_relay_graph_of_format_1():
    total = relay.var("x", shape=(3,)) + relay.var("bias", shape=(3,))
    bias = np.float32([1, 2, 3])
    _, library, _ = relay.build(tvm.IRModule.from_expr(total), "llvm", params={"bias": bias})
    runner = graph_executor.create((SAMPLES / "tvm-graph-1.json").read_text(), library, tvm.cpu())
    runner.run(x=np.float32([10, 20, 30]), bias=bias)
    assert runner.get_output(0).numpy().tolist() == [11, 22, 33]


LIBRARY_OF_FORMAT_1 = """
#include <stddef.h>
size_t net_workspace_size(int threads) { return 64; }
void net_release(void) {}
const char *net_error(int status) { return "failed"; }
const char *net_manifest(void) { return MANIFEST; }
int net_run(const void *const inputs[], void *const outputs[], void *workspace, int threads) {
  if (!inputs) return 2;
  for (int i = 0; i < 6; i++) ((float *)outputs[0])[i] = ((const signed char *)inputs[0])[i];
  return 0;
}
"""


def test_a_stored_manifest_of_format_1(tmp_path):
    skip_unless_runnable("c")
    manifest = json.dumps((SAMPLES / "manifest-1.json").read_text().strip())
    (tmp_path / "net.c").write_text(LIBRARY_OF_FORMAT_1.replace("MANIFEST", manifest))
    subprocess.run(["cc", "-shared", "-fPIC", "net.c", "-o", "net.so"], cwd=tmp_path, check=True)
    model = sw.load(tmp_path / "net.so")
    assert model.inputs == (sw.TensorSpec("données", (2, 3), np.dtype("int8")),)
    assert model([[1, -2, 3], [4, 5, -6]]).tolist() == [[1, -2, 3], [4, 5, -6]]
