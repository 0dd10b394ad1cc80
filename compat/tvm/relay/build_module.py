"""`tvm.relay.build_module`: building, and running at once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ....errors import require
from ..ir.expr import Function, GlobalVar, bind, const
from ..ir.module import IRModule, as_function
from ..ir.transform import PassContext
from ..names import lacking, unsupported
from ..nd import Device, array
from ..runtime import Module
from ..target import Target, for_build
from ..vm import VirtualMachine
from . import backend, vm
from .compiling import arrays_for, compiled

__getattr__ = lacking(__name__, {"optimize": "relay.optimising:optimize"})

build_config = PassContext


class Factory(Module):
    """What `build` returns. It is a module, and also unpacks as `graph, lib, params`."""

    def get_graph_json(self) -> str:
        return str(self._graph)

    get_json = get_executor_config = get_graph_json
    graph_json = property(get_graph_json)

    def get_lib(self) -> Module:
        return Module(self.model, self.type_key, self._graph, self._name, self._system)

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
    executor: backend.Executor | Mapping[str, Any] | None = None,
    runtime: backend.Runtime | None = None,
    workspace_memory_pools: object = None,
    constant_memory_pools: object = None,
    params: Mapping[str, Any] | None = None,
    mod_name: str = "default",
    *,
    mod: Any = None,
) -> Factory:
    """Until TVM had executors, `params` came fourth, so a mapping there is taken for it."""
    if isinstance(executor, Mapping) and params is None:
        executor, params = None, executor
    are_choices = isinstance(executor, backend.Executor | None)
    are_choices &= isinstance(runtime, backend.Runtime | None)
    require(are_choices, "`executor` and `runtime` are `relay.backend.Executor` and `Runtime`")
    if workspace_memory_pools or constant_memory_pools:
        raise unsupported("A memory pool", "Each build plans its own memory (docs/deploy.md).")
    chosen = for_build(target, target_host)
    built = compiled(mod if ir_mod is None else ir_mod, chosen, params, mod_name)
    return Factory(built.model, built.type_key, built._graph, mod_name, built._system)


def bind_params_by_name(func: Function, params: Mapping[str, Any]) -> Any:
    """With a constant for each parameter that is named. Other names are passed over."""
    require(isinstance(func, Function), 'a function is needed, such as `mod["main"]`')
    arrays = arrays_for([each for each in func.params if hasattr(each, "dtype")], params)
    named = [each for each in func.params if each.name_hint in arrays]
    for each in named:
        is_only = sum(other.name_hint == each.name_hint for other in named) == 1
        require(is_only, f'several parameters of the Function are named "{each.name_hint}"')
    return bind(func, {each: const(array(arrays[each.name_hint])) for each in named})


@dataclass(frozen=True)
class Executor:
    mod: IRModule | None
    target: str | Target
    params: Mapping[str, Any] | None

    def evaluate(self, expr: Any = None, binds: Mapping[Any, Any] | None = None) -> Any:
        """A function, by default `main`, as a callable; an expression with no inputs, as arrays."""
        given = self.mod if expr is None else expr
        require(given is not None, "there is nothing to evaluate: give an expression or a module")
        if isinstance(given, GlobalVar):
            given = (self.mod or IRModule())[given]
        if binds:
            given = bind(as_function(given) if isinstance(given, IRModule) else given, binds)
        function = as_function(given)
        whole = function if self.mod is None else self.mod.inlined(function)
        executable = vm.compile(whole, self.target, params=self.params)

        def call(*arguments: Any, **named: Any) -> Any:
            return VirtualMachine(executable).run(*arguments, **named)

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
