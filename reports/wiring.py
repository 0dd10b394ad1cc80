"""A model's layers and the tensors between them, seen through whatever a quantiser added."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ..driver.api import evaluate, module_for
from ..driver.sources import import_model, output_types
from ..frontends.builder.recording import Recording
from ..frontends.contents import Listed, readers_of
from ..frontends.pytorch.program import Program
from ..locks import LOCK
from ..runtime.extents import is_open
from ..runtime.feeds import Array
from ..samples.coding import Coding
from ..walks import depth_first
from .recorded_layers import with_layers
from .subject import Subject

_QUANTISERS = {"QuantizeLinear", "QUANTIZE"}
DEQUANTISERS = {"DequantizeLinear", "DEQUANTIZE"}
_ROUNDINGS = {"FakeQuantize", "Quant", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxArgs"}
# A quantiser's range can do the work of these.
_CLAMPS = {"Relu", "Clip"}
_CODES = {"int8", "uint8", "int16", "uint16"}
# onnxruntime's quantiser names a tensor's codes by this ending.
_AS_CODES = "_quantized"


class Wiring:
    """A model's layers, which are the nodes that depend on its inputs, in the order of running."""

    def __init__(self, subject: Subject, feeds: Mapping[str, Array]) -> None:
        assert subject.source is not None
        source, nodes = subject.source, list(subject.source.contents().nodes)
        if isinstance(source, Recording):
            source, nodes = with_layers(source)
        self.subject, self.feeds = replace(subject, source=source), feeds
        self.readers = readers_of(nodes)
        needed, varying = _needed(nodes, [spec.name for spec in subject.model.outputs]), set(feeds)
        if isinstance(source, Program):  # Its graph has other names for the inputs.
            varying = {port.node for port in source.ports}
        self.nodes, self.makers = list[Listed](), dict[str, Listed]()
        for node in needed:
            if not varying.isdisjoint(node.reads):
                varying.update(node.writes)
                self.nodes.append(node)
                self.makers |= dict.fromkeys(filter(self._is_tensor, node.writes), node)
        self.renamed = {
            name.removesuffix(_AS_CODES): name
            for name in self.layers
            if name.endswith(_AS_CODES) and self._scale_and_zero(name)
        }

    def _scale_and_zero(self, codes: str) -> tuple[str, ...]:
        """ONNX's operators on codes take these two constants right after them."""
        for node in self.readers.get(codes, []):
            names = node.reads[node.reads.index(codes) + 1 :][:2]
            is_constant = len(names) == 2 and not any(name in self.makers for name in names)
            if is_constant and node.op.rpartition(".")[2].startswith(
                ("QLinear", "QGemm", "Dequant")
            ):
                return names
        return ()

    def codings(self, tensors: Collection[str]) -> dict[str, Coding]:
        """What the codes among these tensors stand for, where the file says so."""
        stated = {x: self._scale_and_zero(x) for x in self.renamed.values() if x in tensors}
        names = list(dict.fromkeys(name for both in stated.values() for name in both))
        feeds = {**self.feeds, **self.subject.params}
        values = evaluate(self.subject.source, feeds, outputs=names) if names else {}
        single = {x: both for x, both in stated.items() if values[both[0]].size == 1}
        found = {x: Coding(*(values[name].item() for name in both)) for x, both in single.items()}
        return {**self.subject.codings, **found}

    @property
    def names(self) -> list[str]:
        """Of its tensors, as a float original would have them."""
        originals = {codes: name for name, codes in self.renamed.items()}
        return [originals.get(name, name) for name in self.makers]

    def has(self, name: str) -> bool:
        return name in self.makers or name in self.renamed

    def _is_tensor(self, name: str) -> bool:
        """Rather than a tuple or a sequence."""
        ops = [node.op for node in self.readers.get(name, [])]
        return not any(
            "getitem" in op or ("Sequence" in op and op != "SplitToSequence") for op in ops
        )

    @property
    def layers(self) -> list[str]:
        """The results of the nodes that do more than round."""
        rounding = _QUANTISERS | DEQUANTISERS | _ROUNDINGS
        return [name for name, node in self.makers.items() if node.op not in rounding]

    def as_read(self, name: str) -> str:
        """The tensor that the next layer gets: this one, past any quantiser and dequantiser."""
        name = name if name in self.makers else self.renamed[name]
        found, is_codes = name, False
        while readers := self.readers.get(name):
            passing = _QUANTISERS | DEQUANTISERS | _ROUNDINGS | ({"Clip"} if is_codes else set())
            if not all(r.op in passing and r.reads[0] == name and r.writes for r in readers):
                break
            name, op = readers[0].writes[0], readers[0].op
            is_codes = op in _QUANTISERS or op == "Clip"
            found = found if is_codes or name not in self.makers else name
        return found

    def clamped(self, name: str) -> str | None:
        """The result of the activation, if that is all that reads this tensor."""
        readers = self.readers.get(name, [])
        is_clamp = len(readers) == 1 and readers[0].op in _CLAMPS
        return readers[0].writes[0] if is_clamp and readers[0].writes[0] in self.makers else None

    def named(self, node: Listed, compared: Collection[str]) -> tuple[str, str]:
        """Its name and op. An activation goes by the layer before it, if that is not compared."""
        if node.op == "getitem":  # It takes one of the results of a layer of PyTorch's.
            node = next(each for each in self.nodes if node.reads[0] in each.writes)
        maker = self.makers.get(node.reads[0]) if node.op in _CLAMPS else None
        if maker is None or node.reads[0] in compared or not self.clamped(node.reads[0]):
            return node.name, node.op
        if maker.op in DEQUANTISERS | _ROUNDINGS:
            return node.name, node.op
        return maker.name, f"{maker.op}+{node.op}"

    def largest_before(self, errors: Mapping[str, float]) -> dict[str, float]:
        """For each tensor, the largest of these errors among those that it is computed from."""
        before, through = dict[str, float](), dict[str, float]()
        for node in self.nodes:
            largest = max(through.get(name, 0.0) for name in node.reads)
            for name in node.writes:
                before[name], through[name] = largest, max(largest, errors.get(name, 0.0))
        return before

    def types(self, names: Sequence[str]) -> dict[str, tuple[int, str]]:
        """The number of elements and the type of each that holds numbers, or codes for them."""
        with LOCK:
            imported = import_model(
                self.subject.source, self.subject.params, [*dict.fromkeys(names)]
            )
            types = output_types(module_for(imported, self.feeds)[0])
        return {
            name: (0 if is_open(*shape) else math.prod(map(int, shape)), dtype)
            for name, (shape, dtype) in zip(imported.output_names, types, strict=True)
            if "float" in dtype or dtype in _CODES
        }


def _needed(nodes: Sequence[Listed], outputs: Sequence[str]) -> list[Listed]:
    """Those that the outputs depend on, each after those that it reads."""
    makers = {name: node for node in nodes for name in node.writes}
    # A format may name its outputs apart from its tensors.
    last = [makers[name] for name in outputs] if makers.keys() >= set(outputs) else makers.values()
    return depth_first(last, lambda node: [makers[name] for name in node.reads if name in makers])
