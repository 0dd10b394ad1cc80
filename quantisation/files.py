"""Reading the float file in a form that can be edited, and writing the quantised one."""

from graphlib import TopologicalSorter
from pathlib import Path

from onnx import ModelProto, inliner, version_converter
from onnx.external_data_helper import set_external_data

from ..errors import Error, require
from ..frontends.model_files import ModelFiles
from ..frontends.onnx import structure, weights
from ..runtime.files import Companion, is_stream, staged
from ..runtime.rounding import round_up
from .network import Network, reads

# The first to let a stored tensor not be an input, and the first with a scale for each channel.
_LEAST_IR_VERSION, PER_CHANNEL_OPSET = 7, 13
# A protocol buffer holds less than 2 GiB.
MOST_INNER_BYTES = 2000 << 20
_SIDE_MARK, _ALIGNMENT = b"Weights of an ONNX model, written by Stepwell.\n", 4096


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SIDE_MARK)) == _SIDE_MARK


_SIDE_FILE = Companion("weights", lambda path: path.with_name(f"{path.name}.data"), _is_ours)


def read(model: Path | bytes | ModelProto, least_opset: int) -> Network:
    """Of a model that the importer accepts. Its nodes are sorted, and its functions inlined."""
    proto = ModelProto()
    if isinstance(model, ModelProto):
        proto.CopyFrom(model)
    else:
        proto.ParseFromString(model.read_bytes() if isinstance(model, Path) else model)
    _sort(proto)
    # This comes first, since older converters lose what lies in side files.
    files = ModelFiles(model if isinstance(model, Path) else None)
    for tensor in weights.tensors_in(proto):
        weights.bring_inside(tensor, files)
    opset = structure.opsets_of(proto.opset_import).get("", least_opset)
    try:
        if proto.functions:
            proto = inliner.inline_local_functions(proto)
        if opset < least_opset:
            proto = version_converter.convert_version(proto, least_opset)
    except Exception as error:  # Its errors have no common base.
        advice = f"Export it again, at opset {PER_CHANNEL_OPSET} or later."
        raise Error(f"the onnx package cannot convert it: {error}. {advice}") from None
    proto.ir_version = max(proto.ir_version, _LEAST_IR_VERSION)
    return Network(proto)


def _sort(model: ModelProto) -> None:
    """The standard asks for running order, but not every tool writes it."""
    nodes = list(model.graph.node)
    makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    needs = {n: {makers[r] for r in reads(node) if r in makers} for n, node in enumerate(nodes)}
    if any(earlier >= number for number, own in needs.items() for earlier in own):
        del model.graph.node[:]
        model.graph.node.extend(nodes[number] for number in TopologicalSorter(needs).static_order())


def write(model: ModelProto, path: Path) -> int:
    """Gives the bytes written. Weights that no one file can hold go to `PATH.data`."""
    tensors = [each for each in model.graph.initializer if len(each.raw_data) >= _ALIGNMENT]
    is_large = sum(len(tensor.raw_data) for tensor in tensors) > MOST_INNER_BYTES
    problem = f"cannot write {path}: weights past 2 GB go to a second file beside it"
    require(not (is_large and is_stream(path)), f"{problem}. Name an ordinary file.")
    sides = _SIDE_FILE.places(path, [_SIDE_FILE.beside(path)])[-1:] if is_large else []
    with staged(*sides, path) as drafts:
        if is_large:
            with drafts[0].open("wb") as file:
                file.write(_SIDE_MARK)
                for tensor in tensors:
                    offset = file.seek(round_up(file.tell(), _ALIGNMENT))
                    set_external_data(tensor, sides[0].name, offset, file.write(tensor.raw_data))
                    tensor.ClearField("raw_data")
        drafts[-1].write_bytes(model.SerializeToString())
        return sum(draft.stat().st_size for draft in drafts)
