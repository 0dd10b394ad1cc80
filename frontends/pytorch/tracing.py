"""From an `ExportedProgram` to a `Program`, by way of PyTorch's decompositions to Core ATen."""

import math
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch._decomp import get_decompositions

from ...dialects.array import Constant
from ...dialects.element import DTYPES
from ...dialects.short_floats import BFLOAT16_BITS, converted
from ...errors import Error, require
from ...limits import check_node_count
from .converter import CONVERTERS
from .program import Conditions, Port, Program
from .structure import HALVES, Graph, Name, Node, held

# The arguments that say where a tensor is stored. Its type is the node's own.
IGNORED = "device", "dtype", "layout", "memory_format", "pin_memory"
# Ops that Core ATen keeps, and that PyTorch can write in those that have converters.
_DECOMPOSED = "addmv col2im fmax fmin grid_sampler_2d hypot index_copy logit xlogy"
_COMPARISONS = "eq", "ne", "lt", "le", "gt", "ge"
_LAYERS = "addmm", "convolution", "linear", "mm"
_WEIGHT_KINDS = "PARAMETER", "BUFFER", "CONSTANT_TENSOR"


@contextmanager
def in_pytorch(doing: str) -> Iterator[None]:
    """PyTorch's errors have no common base, and its warnings are about its own insides."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Error:
        raise
    except Exception as error:
        said = " ".join(str(error).strip().split("\n\n")[0].split())[:500]
        raise Error(f"PyTorch cannot {doing}: {type(error).__name__}: {said}") from error


def exported(
    function: Callable[..., Any], arguments: Sequence[Any], open_axes: Sequence[Sequence[int]]
) -> Any:
    """A trace of the function. An integer with any open axis is symbolic."""

    class Wrapper(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *given: Any) -> Any:
            return function(*given)

    def marked(argument: Any, axes: Sequence[int]) -> Any:
        auto = torch.export.Dim.AUTO
        return None if not axes else auto if type(argument) is int else dict.fromkeys(axes, auto)

    shapes = {"given": tuple(map(marked, arguments, open_axes))} if any(open_axes) else None
    with in_pytorch("trace it"), torch.no_grad():
        return torch.export.export(Wrapper(), (*arguments,), dynamic_shapes=shapes, strict=False)


def _overload(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)


def program(traced: Any, label: str, names: Mapping[int, str] | None = None) -> Program:
    """`names` are those of the weights among its inputs, by their places."""
    with in_pytorch("bring it to Core ATen"):
        table = dict(torch.export.default_decompositions().items())
        packets = (
            _overload(n) if "." in n else getattr(torch.ops.aten, n) for n in _DECOMPOSED.split()
        )
        table |= get_decompositions([*packets])
        for name in CONVERTERS:
            table.pop(_overload(name), None)
        core = traced.run_decompositions(table)
    nodes = {node.name: node for node in core.graph.nodes}
    ports, constants, layers, order = [], {}, {}, list[str]()
    stored, weights = core.state_dict | core.constants, Weights()
    for spec in core.graph_signature.input_specs:
        name, kind = spec.arg.name, spec.kind.name
        if kind in _WEIGHT_KINDS:
            layers[name] = spec.target
            if nodes[name].users:
                constants[name] = weights.constant(spec.target, stored[spec.target])
            continue
        require(kind == "USER_INPUT", f'its input "{name}" is no tensor')
        if names and len(order) in names:
            layers[name] = names[len(order)]
        order.append(name)
        if isinstance(example := nodes[name].meta.get("val"), torch.Tensor | torch.SymInt):
            ports.append(_input(name, example))
    graph = _graph(core.graph_module, layers)
    results, changes = _outputs(traced, core, graph, nodes)
    # The tracing of PyTorch's own decompositions asks whether sizes are 1 to choose strides.
    own = [guard for guard in core._guards_code if not guard.endswith(" != 1")]
    guards = dict.fromkeys([*own, *(traced._guards_code if names is None else ())])
    types = {node.dtype for node in graph.nodes if node.op in _LAYERS}
    return Program(
        *(label, graph, tuple(ports), results, constants, changes),
        {
            str(size): _bounds(span.lower, span.upper)
            for size, span in core.range_constraints.items()
        },
        (Conditions((*guards,), {name: name for name in order}, (*order,)),),
        min(types) if len(types) == 1 and min(types) in HALVES else "float32",
    )


def _bounds(least: Any, most: Any) -> tuple[int, int | None]:
    return int(max(least, 0)), int(most) if most < 2**62 else None


def dtype_name(example: Any) -> str:
    """That of a traced value, or of the first of several."""
    while isinstance(example, list | tuple) and example:
        example = example[0]
    if isinstance(example, torch.Tensor):
        return str(example.dtype).removeprefix("torch.")
    kinds = {"bool": bool | torch.SymBool, "int64": int | torch.SymInt}
    kinds["float64"] = float | torch.SymFloat
    return next((name for name, kind in kinds.items() if isinstance(example, kind)), "")


def _input(name: str, example: Any) -> Port:
    dtype, is_tensor = dtype_name(example), isinstance(example, torch.Tensor)
    require(held(dtype) in DTYPES, f'its input "{name}" is {dtype}, which is not supported')
    sizes = [getattr(size, "node", size) for size in (example.shape if is_tensor else [example])]
    formulas = [(a, str(s.expr)) for a, s in enumerate(sizes) if type(s) is not int]
    formulas = [(axis, text) for axis, text in formulas if not (is_tensor and text.isdecimal())]
    shape = tuple(size if type(size) is int else int(size.hint or 0) for size in sizes)
    return Port(name, name, dtype, shape if is_tensor else None, (*formulas,))


def _outputs(
    traced: Any, core: Any, graph: Graph, nodes: Mapping[str, Any]
) -> tuple[tuple[Port, ...], dict[str, Port]]:
    """The results, by the names that the caller saw and their places; and what it changes."""
    given = (
        s.arg.name for s in traced.graph_signature.output_specs if s.kind.name == "USER_OUTPUT"
    )
    results, changes = dict[str, Port](), dict[str, Port]()
    for place, (spec, value) in enumerate(
        zip(core.graph_signature.output_specs, graph.outputs, strict=True)
    ):
        name = next(given) if spec.kind.name == "USER_OUTPUT" else f"{spec.target}.next"
        if not isinstance(value, Name):
            continue
        name = f"{name}_{place}" if name in results or not name else name
        port = Port(name, value.text, dtype_name(nodes[value.text].meta.get("val")))
        if spec.kind.name == "USER_OUTPUT":
            results[name] = port
        elif spec.kind.name == "USER_INPUT_MUTATION":
            changes[spec.target] = port
        else:
            raise changed_state(spec.target)
    return (*results.values(),), changes


def changed_state(name: str) -> Error:
    return Error(
        f'each call changes its "{name}". If that is for training, call `.eval()` on the module '
        "before it is exported. Else make that an input and an output, and `carry` it."
    )


class Weights:
    """Private copies of tensors. Those that share their memory, as tied weights do, share one."""

    def __init__(self) -> None:
        self._copies: dict[object, Constant] = {}

    def constant(self, name: str, tensor: Any) -> Constant:
        dtype = dtype_name(tensor)
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta
        is_dense = is_plain and tensor.layout == torch.strided and held(dtype) in DTYPES
        require(is_dense, f'its weight "{name}" is not a dense tensor of a plain type, with values')
        key = tensor.data_ptr(), tensor.shape, tensor.stride(), dtype
        if key not in self._copies:
            tensor = tensor.detach().cpu()
            if dtype == "bfloat16":
                array = np.array(tensor.view(torch.int16).numpy()).view(BFLOAT16_BITS)
            else:
                array = np.array(tensor.numpy())
            copy = Constant(array)
            self._copies[key] = converted(copy, "float32") if dtype in HALVES else copy
        return self._copies[key]


def with_constants(whole: Program, constants: Mapping[str, Constant]) -> Program:
    """With these in place of some inputs, by the graph's names for them."""
    ports = tuple(port for port in whole.ports if port.node not in constants)
    return replace(whole, ports=ports, constants={**whole.constants, **constants})


def _graph(module: Any, layers: Mapping[str, str]) -> Graph:
    def plain(argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return tuple(map(plain, argument))
        if not isinstance(argument, torch.fx.Node):
            return argument if isinstance(argument, int | float | str | None) else str(argument)
        if argument.op == "get_attr":
            return _graph(operator.attrgetter(argument.target)(module), {})
        return Name(argument.name)

    listed = [*module.graph.nodes]
    check_node_count(len(listed))
    nodes = []
    for node in (node for node in listed if node.op == "call_function"):
        op, example = _op_name(node.target), node.meta.get("val")
        read = (layers[x.name] for x in node.all_input_nodes if x.name in layers)
        label = next((name.rpartition(".")[0] or name for name in read), node.name)
        own = Node(node.name, label, op, plain(_arguments(node)), dtype_name(example))
        own = replace(own, has_several=isinstance(example, list | tuple))
        if op.partition(".")[0] in _COMPARISONS:
            own = replace(own, common=_common_type(node))
        nodes.append(own)
    inputs = tuple(node.name for node in listed if node.op == "placeholder")
    outputs = listed[-1].args[0]
    return Graph(
        inputs, (*nodes,), plain(outputs if isinstance(outputs, list | tuple) else [outputs])
    )


def _op_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target.name()).removeprefix("aten::")
    name = str(getattr(target, "__name__", target))
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{name}"
    is_python = getattr(target, "__module__", None) in ("_operator", "builtins", math.__name__)
    is_symbolic = name.lstrip("_").startswith("sym_")
    return f"python.{name.lstrip('_').removeprefix('sym_')}" if is_python or is_symbolic else name


def _arguments(node: Any) -> list[Any]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return [*node.args]
    found = [
        node.args[place] if place < len(node.args) else node.kwargs.get(a.name, a.default_value)
        for place, a in enumerate(node.target._schema.arguments)
        if a.name not in IGNORED
    ]
    if node.target is torch.ops.aten.as_strided.default:
        found.append(_memory_order(found[0].meta["val"]))
    return found


def _memory_order(example: Any) -> Sequence[int] | None:
    order = [*example.dim_order()]
    is_dense = example.permute(order).is_contiguous() and example.storage_offset() == 0
    return order if is_dense else None


def _common_type(node: Any) -> str:
    def stand_in(argument: Any) -> Any:
        example = argument.meta["val"] if isinstance(argument, torch.fx.Node) else argument
        if isinstance(example, torch.Tensor):
            return torch.empty([1] * min(example.dim(), 1), dtype=example.dtype, device="meta")
        return np.ones((), dtype_name(example)).item()

    return str(torch.result_type(*map(stand_in, node.args[:2]))).removeprefix("torch.")
