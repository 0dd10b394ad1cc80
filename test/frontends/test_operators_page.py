"""docs/operators.md is generated from the importers' tables. Run this file to write it again."""

import textwrap
from pathlib import Path

import onnx

from stepwell.frontends.onnx import registry
from stepwell.frontends.pytorch.program import OPS as PYTORCH
from stepwell.frontends.tensorflow.conversion import OPS as TENSORFLOW
from stepwell.frontends.tflite.conversion import OPS as TFLITE

PAGE = Path(__file__).resolve().parents[2] / "docs" / "operators.md"
FAMILIES = {
    "functions": "Through their function bodies",
    "quantised_microsoft": "Quantised",
    "attention_microsoft": "Attention",
    "low_bit": "Packed weights",
    "fused": "Fused by onnxruntime",
    "qonnx": "Low-bit quantisers",
    "finn": "FINN and hls4ml layers",
    "openvino": "Quantisers",
    "linear_models": "Linear models and SVMs",
    "shapes": "Rearranging",
    "control": "Control flow",
}
INTRODUCTION = f"""\
# Operators

<!-- Generated: run `python test/frontends/test_operators_page.py`. -->

The ops that the importers take. The pages on [ONNX](onnx.md), [TFLite](tflite.md),
[PyTorch](pytorch.md) and [TensorFlow](tensorflow.md) tell what else a file may hold, and
[Extending](extending.md#onnx-ops) how to add an ONNX op.

## ONNX

Opsets 7 to {registry.NEWEST_OPSET} of the standard domain, each op by its version's meaning.
"""


def onnx_ops():
    """By domain and family. Converters that other tests register are left out."""
    found = {}
    for (domain, op), versions in sorted(registry.CONVERTERS.items()):
        converter = versions[max(versions)]
        module = getattr(converter.body, "func", converter.body).__module__
        if module.startswith("stepwell.frontends."):
            name = module.rpartition(".")[2]
            family = FAMILIES.get(name, name.replace("_", " ").capitalize())
            found.setdefault(domain, {}).setdefault(family, []).append(op)
    return found


def table(headings, rows):
    lines = [" | ".join(headings), *(f"{key} | {', '.join(ops)}" for key, ops in rows)]
    return "".join([f"| {lines[0]} |\n|---|---|\n", *(f"| {line} |\n" for line in lines[1:])])


def listed(ops):
    spelled = (f"`{op}`" if op.startswith("_") else op for op in sorted({*ops}))
    return textwrap.fill(", ".join(spelled), 100) + "\n"


def page():
    parts = [INTRODUCTION]
    for domain, families in onnx_ops().items():
        parts += [
            f"### `{domain or 'ai.onnx'}`\n",
            table(["Kind", "Ops"], sorted(families.items())),
        ]
    refused = {}
    for (domain, op), reason in sorted(registry.REASONS.items()):
        name = f"all of `{domain}`" if op == "*" else f"{domain}.{op}".lstrip(".")
        refused.setdefault(reason, []).append(name)
    parts += ["### Refused\n", table(["Why", "Ops"], refused.items())]
    names = filter(str.isidentifier, TENSORFLOW)  # The rest are patterns of several ops.
    parts += ["## TensorFlow\n", listed(names)]
    parts += ["## TFLite\n", listed(op for op in TFLITE if not op.startswith("Flex"))]
    parts += ["A Flex op is taken if TensorFlow's op of that name is, and has no subgraph.\n"]
    aten = (op.partition(".")[0] for op in PYTORCH if not op.startswith(("python.", "higher")))
    parts += [
        "## PyTorch\n",
        "These of `aten`, and all that PyTorch can write in them:\n",
        listed(aten),
    ]
    return "\n".join(parts)


def test_the_page_is_current():
    assert "Conv2D" in TENSORFLOW
    assert PAGE.read_text("utf-8") == page(), f"run `python {__file__}`"


def test_each_op_of_the_standard_is_taken_or_has_a_reason():
    known = {*registry.CONVERTERS, *registry.REASONS}
    schemas = (s for s in onnx.defs.get_all_schemas() if s.since_version <= registry.NEWEST_OPSET)
    assert not [s.name for s in schemas if not {(s.domain, s.name), (s.domain, "*")} & known]


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
