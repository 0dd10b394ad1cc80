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
from torch._dynamo.convert_frame import compile_lock

from ...dialects.array import Constant
from ...dialects.element import DTYPES
from ...dialects.short_floats import converted
from ...errors import Error, require
from ...limits import check_node_count
from .conditions import Conditions, Guards
from .converter import CONVERTERS
from .program import Program
from .structure import HALVES, Graph, Name, Node, Port, held

# The arguments that say where a tensor is stored. Its type is the node's own.
IGNORED = "device", "dtype", "layout", "memory_format", "pin_memory"
# Ops that Core ATen keeps, and that PyTorch can write in those that have converters.
_DECOMPOSED = "addmv col2im grid_sampler_2d index_copy logit xlogy"
_COMPARISONS = "bucketize", "eq", "ge", "gt", "le", "lt", "ne", "searchsorted"
# Assertions on where PyTorch keeps a tensor do not bear on ours.
_ON_MEMORY = "sym_storage_offset", "sym_stride.int"
_LAYERS = "addmm", "convolution", "linear", "mm"
_WEIGHT_KINDS = "PARAMETER", "BUFFER", "CONSTANT_TENSOR"


@contextmanager
def in_pytorch(doing: str) -> Iterator[None]:
    """PyTorch's errors have no common base, and its warnings are about its own insides.

    Its tracers patch classes, so only one thread may be in any.
    """
    try:
        with compile_lock, warnings.catch_warnings():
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


def _in_core_aten(traced: Any) -> Any:
    """But an op that has a converter stays whole."""
    with in_pytorch("bring it to Core ATen"):
        table = dict(torch.export.default_decompositions().items())
        table |= get_decompositions([getattr(torch.ops.aten, op) for op in _DECOMPOSED.split()])
        for name in CONVERTERS:
            table.pop(_overload(name), None)
        return traced.run_decompositions(table)


def program(traced: Any, label: str, names: Mapping[int, str] | None = None) -> Program:
    """A trace by `exported` has `names`: those of the weights among its inputs, by their places."""
    core = _in_core_aten(traced)
    nodes, stored = {node.name: node for node in core.graph.nodes}, core.state_dict | core.constants
    layers, order = dict[str, str](), list[str]()
    for spec in core.graph_signature.input_specs:
        if spec.kind.name in _WEIGHT_KINDS:
            layers[spec.arg.name] = spec.target
        else:
            require(spec.kind.name == "USER_INPUT", f'its input "{spec.arg.name}" is no tensor')
            order.append(spec.arg.name)
    weights = {name: stored[target] for name, target in layers.items() if nodes[name].users}
    graph = _graph(core.graph_module, layers | {order[n]: x for n, x in (names or {}).items()})
    examples = {name: nodes[name].meta.get("val") for name in order}
    ports = (
        _input(n, x) for n, x in examples.items() if isinstance(x, torch.Tensor | torch.SymInt)
    )
    results, changes = _outputs(traced, core, graph, nodes)
    # Tracing asks whether sizes are 1 to choose strides. Only a user's own trace may mean more.
    guards = [guard for guard in core._guards_code if not guard.endswith(" != 1")]
    guards += traced._guards_code if names is None else ()
    ranges = {str(size): _bounds(r.lower, r.upper) for size, r in core.range_constraints.items()}
    types = {node.dtype for node in graph.nodes if node.op in _LAYERS}
    return Program(
        label=label,
        graph=graph,
        order=(*order,),
        ports=(*ports,),
        results=results,
        constants=_constants(weights),
        changes=changes,
        conditions=Conditions(ranges, (Guards((*dict.fromkeys(guards),), {x: x for x in order}),)),
        precision=min(types) if len(types) == 1 and min(types) in HALVES else "float32",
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


def _constants(tensors: Mapping[str, Any]) -> dict[str, Constant]:
    """Private copies. Tensors that share their memory, as tied weights do, share one."""
    copies, found = dict[object, Constant](), {}
    for name, tensor in tensors.items():
        dtype = dtype_name(tensor)
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta
        is_dense = is_plain and tensor.layout == torch.strided and held(dtype) in DTYPES
        require(is_dense, f'its weight "{name}" is not a dense tensor of a plain type, with values')
        key = tensor.data_ptr(), tensor.shape, tensor.stride(), dtype
        if key not in copies:
            bits = tensor.detach().view(torch.uint16) if dtype == "bfloat16" else tensor
            copy = Constant(np.array(bits.numpy(force=True)))
            copies[key] = converted(copy, "float32") if dtype in HALVES else copy
        found[name] = copies[key]
    return found


def with_constants(whole: Program, tensors: Mapping[str, Any]) -> Program:
    """With these in place of some inputs, by the graph's names for them."""
    ports = tuple(port for port in whole.ports if port.node not in tensors)
    return replace(whole, ports=ports, constants={**whole.constants, **_constants(tensors)})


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
    nodes, on_memory = [], set[Any]()
    for node in (node for node in listed if node.op == "call_function"):
        op, example = _op_name(node.target), node.meta.get("val")
        is_on_memory = op in _ON_MEMORY or not on_memory.isdisjoint(node.all_input_nodes)
        if is_on_memory and not isinstance(example, torch.Tensor | list | tuple):
            on_memory.add(node)
            if op == "_assert_scalar":
                continue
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
