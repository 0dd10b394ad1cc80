"""`tvm.runtime.vm`: a compiled `main` that takes any sizes, and may take and give tuples.

A library has only tensors. The outputs' names say how they nest: `output.1.0` is the first field of
the result's second. So an exported library needs no other file.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from ...errors import require
from .contrib.graph_executor import GraphModule, graph_json
from .names import lacking, unsupported
from .nd import Device, NDArray
from .timing import BenchmarkResult, timed

__getattr__ = lacking(__name__)


class ADT(list[Any]):
    """A tuple of results."""

    tag = 0


def tuple_object(fields: Sequence[Any] = ()) -> ADT:
    return ADT(fields)


def flattened(name: str, given: Any) -> Iterator[tuple[str, Any]]:
    """Each tensor in nested tuples, under the name of its place."""
    if not isinstance(given, tuple | ADT):
        yield name, given
        return
    for number, field in enumerate(given):
        yield from flattened(f"{name}.{number}", field)


def _nested(outputs: Sequence[tuple[list[str], NDArray]]) -> Any:
    """The reverse, where each tensor has the numbers of its place."""
    if not outputs[0][0]:
        return outputs[0][1] if len(outputs) == 1 else ADT(array for _, array in outputs)
    fields = groupby(outputs, lambda output: output[0][0])
    return ADT(_nested([(place[1:], array) for place, array in field]) for _, field in fields)


def _only_main(name: str) -> None:
    advice = "To run another, compile `tvm.IRModule.from_expr(mod[name])`."
    require(name == "main", f'only "main" is compiled, not {name!r}. {advice}')


class Executable:
    """`mod` is a built or a loaded module. All the code and the constants are in it."""

    globals = ("main",)

    def __init__(self, mod: Any) -> None:
        self.mod = self.lib = self.module = mod

    def save(self) -> tuple[bytearray, Any]:
        """The graph's JSON stands in for bytecode. `load_exec` checks the library against it."""
        return bytearray(graph_json(self.mod.model, {}).encode()), self.mod

    @staticmethod
    def load_exec(bytecode: bytes | bytearray, lib: Any) -> "Executable":
        require(isinstance(bytecode, bytes | bytearray), "the code is the bytes that `save` gave")
        GraphModule(lib, bytecode.decode(errors="replace"))
        return Executable(lib)

    def get_function_params(self, func_name: str) -> list[str]:
        _only_main(func_name)
        return [spec.name for spec in self.mod.model.inputs]

    def __getattr__(self, name: str) -> Any:
        advice = "There is no bytecode: `lib.get_source()` shows the code, and `save` stores it."
        raise unsupported(f"tvm.runtime.vm.Executable.{name}", advice)


class VirtualMachine:
    """`memory_cfg` chose among TVM's allocators, which changes no result."""

    def __init__(self, exe: Any, device: Device | None = None, memory_cfg: Any = None) -> None:
        module = exe.mod if isinstance(exe, Executable) else exe
        self._runner = GraphModule(module, getattr(module, "_graph", None))
        self.model = self._runner.model
        self._names = [spec.name for spec in self.model.inputs]

    def set_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Arguments by position go to the inputs that no name has taken."""
        _only_main(func_name)
        given = self._in_order(args, kwargs)
        missing = ", ".join(name for name in self._names if name not in given)
        for name, array in given.items():
            self._runner.set_input(name, array)
        require(not missing, f"no value is given for {missing}")

    def _in_order(self, args: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(pair for name, value in named.items() for pair in _tensors(name, value))
        rest = [name for name in self._names if name not in given]
        arrays = [array for each in args for _, array in _tensors("", each)]
        listed = ", ".join(self._names) or "none"
        require(len(arrays) <= len(rest), f"too many arguments are given. The inputs: {listed}.")
        return given | dict(zip(rest, arrays, strict=False))

    def set_one_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        _only_main(func_name)
        require(len(args) + 2 * len(kwargs) == 2, "give one input: its name or number, and a value")
        self._runner.set_input(*(args or kwargs.popitem()))

    def invoke_stateful(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        _only_main(func_name)
        if args or kwargs:
            self.set_input(func_name, *args, **kwargs)
        self._runner.run()

    def invoke(self, func_name: str, /, *args: Any, **kwargs: Any) -> Any:
        self.invoke_stateful(func_name, *args, **kwargs)
        return self._result()

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.invoke("main", *args, **kwargs)

    def _result(self) -> Any:
        places = [name.split(".")[1:] for name in self._runner.output_names]
        return _nested([(place, self._runner.get_output(n)) for n, place in enumerate(places)])

    def get_outputs(self) -> list[Any]:
        result = self._result()
        return list(result) if isinstance(result, ADT) else [result]

    def get_input_index(self, input_name: str, func_name: str = "main") -> int:
        _only_main(func_name)
        return self._runner.get_input_index(input_name)

    def benchmark(
        self,
        device: Device | None,
        *args: Any,
        func_name: str = "main",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = 100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **kwargs: Any,
    ) -> BenchmarkResult:
        """Nothing is copied to a device, so every run is timed end to end."""
        self.invoke_stateful(func_name, *args, **kwargs)
        pauses = limit_zero_time_iterations, cooldown_interval_ms, repeats_to_cooldown
        return timed(self._runner.run, number, repeat, min_repeat_ms, *pauses)

    def __getattr__(self, name: str) -> Any:
        advice = "Use `run`, and `benchmark` to time it."
        raise unsupported(f"tvm.runtime.vm.VirtualMachine.{name}", advice)


def _tensors(name: str, given: Any) -> Iterator[tuple[str, Any]]:
    """A list of arrays is a tuple too, but one of numbers is a tensor."""

    def as_tuples(each: Any) -> Any:
        is_tuple = isinstance(each, list | tuple) and holds_array(each)
        return tuple(map(as_tuples, each)) if is_tuple else each

    def holds_array(each: Any) -> bool:
        is_list = isinstance(each, list | tuple)
        return any(map(holds_array, each)) if is_list else hasattr(each, "__array__")

    return flattened(name, as_tuples(given))
