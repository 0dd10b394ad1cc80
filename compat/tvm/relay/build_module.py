"""`tvm.relay.build_module`: building, and running at once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .... import compile as compile_model
from .... import graph
from ....errors import require
from ..contrib.graph_executor import graph_json
from ..ir.expr import Function
from ..ir.module import IRModule, as_function, as_module, entry
from ..ir.transform import DEFAULT, PassContext
from ..names import lacking
from ..nd import Device, converted
from ..runtime import Module
from ..target import Target

__getattr__ = lacking(__name__)

build_config = PassContext


class Factory(Module):
    """What `build` returns. It is a module, and also unpacks as `graph, lib, params`."""

    def get_graph_json(self) -> str:
        return str(self._graph)

    get_json = get_executor_config = get_graph_json
    graph_json = property(get_graph_json)

    def get_lib(self) -> Module:
        return Module(self.model, self.type_key, self._graph, self._name)

    lib = module = property(get_lib)

    def get_params(self) -> dict[str, Any]:
        """Empty, since the constants are inside the module."""
        return {}

    params = property(get_params)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.get_graph_json(), self.get_lib(), self.get_params()))

    def __getitem__(self, key: str | int) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else tuple(self)[key]


def build(
    ir_mod: Any = None,
    target: str | Target | None = None,
    target_host: object = None,
    params: Mapping[str, Any] | None = None,
    mod_name: str = "default",
    *,
    mod: Any = None,
) -> Factory:
    function = entry(as_module(mod if ir_mod is None else ir_mod))
    chosen = Target(target or Target.current() or "llvm").name
    inputs = {parameter.name: parameter for parameter in function.params}
    bound = {}
    for name, value in (params or {}).items():
        require(name in inputs, f'params has "{name}", but the inputs are: {", ".join(inputs)}')
        bound[name] = converted(value, inputs[name].shape, inputs[name].dtype, f'input "{name}"')
    results = function.body.lowered
    results = results if isinstance(results, tuple) else [results]
    outputs = [(f"output{i}", result) for i, result in enumerate(results)]
    context = PassContext.current()
    model = compile_model(
        graph.to_module(function.params, outputs),
        params=bound,
        target=chosen,
        opt_level=3 if context is DEFAULT else min(context.opt_level, 3),
        passes=context.passes,
    )
    return Factory(model, "c" if chosen == "c" else "llvm", graph_json(model, bound), mod_name)


@dataclass(frozen=True)
class Executor:
    mod: IRModule | None
    target: str | Target
    params: Mapping[str, Any] | None

    def evaluate(self, expr: Any = None) -> Any:
        """A function, by default `main`, as a callable; an expression with no inputs, as arrays."""
        given = self.mod if expr is None else expr
        require(given is not None, "there is nothing to evaluate: give an expression or a module")
        function = as_function(given)
        factory = build(function, self.target, params=self.params)

        def call(*arguments: Any, **named: Any) -> Any:
            runner = factory["default"]()
            for position, argument in enumerate(arguments):
                runner.set_input(position, argument)
            positional = [spec.name for spec in runner.model.inputs[: len(arguments)]]
            twice = ", ".join(name for name in positional if name in named)
            require(not twice, f"{twice} is given both by position and by name")
            runner.run(**named)
            results = [runner.get_output(i) for i in range(runner.get_num_outputs())]
            return results if isinstance(function.body.lowered, tuple) else results[0]

        return call if function.params or isinstance(given, Function | IRModule) else call()


def create_executor(
    kind: str = "debug",
    mod: IRModule | None = None,
    device: Device | None = None,
    target: str | Target = "llvm",
    params: Mapping[str, Any] | None = None,
    *,
    ctx: Device | None = None,
) -> Executor:
    """Every kind compiles the model."""
    kinds = "debug", "graph", "vm", "aot"
    require(kind in kinds, f"the kind of executor is one of {', '.join(kinds)}; not {kind!r}")
    return Executor(mod, target, params)
