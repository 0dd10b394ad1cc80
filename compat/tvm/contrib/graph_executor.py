"""`tvm.contrib.graph_executor`: set the inputs, run, and fetch the outputs."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .... import Model, TensorSpec
from ....errors import Error, require
from ..names import lacking, unsupported
from ..nd import Device, NDArray, converted
from ..parameters import load_param_dict
from ..timing import BenchmarkResult, timed

__getattr__ = lacking(__name__)

_FORMAT = 1
# What TVM's runner also offers by name, as in `runner["run"]()`.
_FUNCTIONS = (
    "get_input", "get_input_index", "get_num_inputs", "get_num_outputs", "get_output",
    "load_params", "run", "set_input",
)  # fmt: skip


def graph_json(model: Model, bound: Mapping[str, Any]) -> str:
    """What stands in for TVM's graph: the model's signature, and digests of what was bound."""
    constants = {
        name: {"shape": array.shape, "dtype": array.dtype.name, "sha256": _digest(array)}
        for name, array in bound.items()
    }
    graph = {"format": "stepwell", "format_version": _FORMAT, **_signature(model)}
    return json.dumps({**graph, "bound": constants}, indent=2)


def _signature(model: Model) -> dict[str, Any]:
    def entry(spec: TensorSpec) -> dict[str, Any]:
        shape = [extent if isinstance(extent, int) else None for extent in spec.shape or ()]
        return {"name": spec.name, "shape": shape, "dtype": str(spec.dtype)}

    return {"inputs": [*map(entry, model.inputs)], "outputs": [*map(entry, model.outputs)]}


def _digest(array: Any) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).hexdigest()


def _bound_in(text: str, model: Model) -> dict[str, tuple[Any, np.dtype[Any], str]]:
    try:
        graph = json.loads(text)
        ours = graph.get("format") == "stepwell"
        require(ours, "this graph was not written by Stepwell. Build the model again with it.")
        newer = f"the graph has format {graph['format_version']}. Upgrade Stepwell."
        require(graph["format_version"] <= _FORMAT, newer)
        same = all(graph[side] == specs for side, specs in _signature(model).items())
        require(same, "the graph and the library come from different builds")
        return {name: _parameter(entry) for name, entry in graph["bound"].items()}
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise Error("the graph is not the JSON text that `relay.build` or `save` gave") from None


def _parameter(entry: object) -> tuple[Any, np.dtype[Any], str]:
    match entry:
        case {"shape": list(shape), "dtype": str(name), "sha256": str(digest)} if (
            name.isalnum() and np.dtype(name).kind in "biuf"
        ):
            return shape, np.dtype(name), digest
    raise ValueError(entry)


class _Input(NDArray):
    """A runner keeps one for each input, so that `get_input(name).copyfrom(x)` sets it."""

    def __init__(self, spec: Any) -> None:
        shape = [extent if isinstance(extent, int) else 0 for extent in spec.shape]
        super().__init__(np.broadcast_to(np.zeros((), spec.dtype), shape))
        self._spec, self.is_set = spec, False

    def copyfrom(self, source_array: Any) -> NDArray:
        spec = self._spec
        self._values = converted(source_array, spec.shape, spec.dtype, f'input "{spec.name}"')
        self.is_set = True
        return self


class GraphModule:
    def __init__(self, module: Any, graph: str | None = None) -> None:
        model = getattr(module, "model", None)
        if not isinstance(model, Model):
            raise Error(f"a built or loaded module is needed, not a {type(module).__name__}")
        self.model, self.module = model, self
        inherited = module._bound if isinstance(module, GraphModule) else {}
        self._bound: dict[str, Any] = inherited if graph is None else _bound_in(graph, model)
        self.output_names = [spec.name for spec in model.outputs]
        self._inputs = {spec.name: _Input(spec) for spec in model.inputs}
        self._outputs: list[NDArray] = []

    def set_input(self, key: str | int | None = None, value: Any = None, **params: Any) -> None:
        if key is not None:
            self._set(key, value)
        for name, array in params.items():
            self._set(name, array)

    def _set(self, key: str | int, value: Any) -> None:
        if isinstance(key, str) and key in self._bound:
            shape, dtype, digest = self._bound[key]
            same = _digest(converted(value, shape, dtype, f'parameter "{key}"')) == digest
            require(same, f'"{key}" was built in with other values. Leave it out of `params`.')
        else:
            self.get_input(key).copyfrom(value)

    def _name(self, key: str | int) -> str:
        names = list(self._inputs)
        if not isinstance(key, str) and key in range(len(names)):
            return names[key]
        listed = ", ".join(names) or "none"
        require(key in names, f"there is no input {key!r}. The inputs: {listed}.")
        return str(key)

    def load_params(self, params_bytes: bytes | bytearray) -> None:
        for name, array in load_param_dict(params_bytes).items():
            self._set(name, array)

    def run(self, /, **input_dict: Any) -> None:
        for name, array in input_dict.items():
            self._set(name, array)
        for name, held in self._inputs.items():
            require(held.is_set, f'input "{name}" has not been set. Use `set_input`.')
        results = self.model(*map(np.asarray, self._inputs.values()))
        self._outputs = [NDArray(r) for r in (results if isinstance(results, tuple) else [results])]

    def get_input(self, index: str | int, out: NDArray | None = None) -> NDArray:
        held = self._inputs[self._name(index)]
        return held if out is None else out.copyfrom(held)

    def get_output(self, index: int, out: NDArray | None = None) -> NDArray:
        count = self.get_num_outputs()
        require(index in range(count), f"there is no output {index!r}: the model has {count}")
        require(self._outputs, "there are no outputs until `run` has been called")
        return self._outputs[index] if out is None else out.copyfrom(self._outputs[index])

    def get_num_inputs(self) -> int:
        return len(self._inputs)

    def get_num_outputs(self) -> int:
        return len(self.output_names)

    def get_input_index(self, name: str) -> int:
        return list(self._inputs).index(name) if name in self._inputs else -1

    def get_input_info(self) -> tuple[dict[str, tuple[int, ...]], dict[str, str]]:
        specs: Sequence[Any] = self.model.inputs
        return {s.name: s.shape for s in specs}, {s.name: str(s.dtype) for s in specs}

    def time_evaluator(
        self, func_name: str, dev: Device | None = None, *options: Any, **named: Any
    ) -> Callable[[], BenchmarkResult]:
        """The options are those of `timing.timed`."""
        require(func_name == "run", f'only "run" can be timed, not {func_name!r}')
        return lambda: timed(self.run, *options, **named)

    def benchmark(
        self,
        device: Device | None = None,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = 100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **inputs: Any,
    ) -> BenchmarkResult:
        """Nothing is copied to a device, so every run is timed end to end."""
        self.set_input(**inputs)
        pauses = limit_zero_time_iterations, cooldown_interval_ms, repeats_to_cooldown
        return self.time_evaluator(func_name, device, number, repeat, min_repeat_ms, *pauses)()

    def get_function(self, name: str, query_imports: bool = False) -> Any:
        require(name in _FUNCTIONS, f"there is no function {name!r}: use {', '.join(_FUNCTIONS)}")
        return getattr(self, name)

    __getitem__ = get_function

    def __getattr__(self, name: str) -> Any:
        advice = "Use `set_input`, `run` and `get_output`."
        raise unsupported(f"tvm.contrib.graph_executor.GraphModule.{name}", advice)


def create(
    graph_json_str: str, libmod: Any, device: Device | None = None, *, ctx: Device | None = None
) -> GraphModule:
    require(graph_json_str is not None, "the graph is missing")
    return GraphModule(libmod, graph_json_str)
