"""`tvm.transform`: passes over a module, and the context that they and builds run in."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import Any, Self

from ....errors import Error, require
from ..names import lacking, unsupported
from .expr import Function, typed
from .module import IRModule

__getattr__ = lacking(__name__)

_current: ContextVar["PassContext | None"] = ContextVar("pass_context", default=None)
# The built-in passes that take no arguments, for the passes that require them by name.
BUILT_IN: dict[str, Callable[[], "Pass"]] = {}


class PassContext:
    """`passes` are Stepwell's own kind, for the builds inside it."""

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Sequence[str] | None = None,
        disabled_pass: Sequence[str] | None = None,
        instruments: Sequence[Any] | None = None,
        config: Mapping[str, Any] | None = None,
        *,
        passes: Sequence[Any] = (),
    ) -> None:
        valid = type(opt_level) is int and opt_level >= 0
        require(valid, f"opt_level must be a whole number from 0 up, not {opt_level!r}")
        for names in required_pass, disabled_pass:
            require(not isinstance(names, str), f"passes are named in a list, as in [{names!r}]")
        if "tir.add_lower_pass" in (config or {}):
            raise unsupported("tvm.tir.add_lower_pass")
        self.opt_level, self.passes, self.config = opt_level, tuple(passes), dict(config or {})
        self.required_pass, self.disabled_pass = (
            list(required_pass or ()),
            list(disabled_pass or ()),
        )
        self.instruments = _checked(instruments)
        self._tokens: list[Token[PassContext | None]] = []

    @staticmethod
    def current() -> "PassContext":
        return _current.get() or DEFAULT

    def __enter__(self) -> Self:
        self._start()
        self._tokens.append(_current.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._tokens.pop())
        self._stop()

    def override_instruments(self, instruments: Sequence[Any] | None) -> None:
        self._stop()
        self.instruments = _checked(instruments)
        self._start()

    def _start(self) -> None:
        """If one instrument fails, those before it are left again, and all are dropped."""
        for count, each in enumerate(self.instruments):
            try:
                each.enter_pass_ctx()
            except Exception:
                entered, self.instruments = self.instruments[:count], []
                for earlier in entered:
                    earlier.exit_pass_ctx()
                raise

    def _stop(self) -> None:
        """If one instrument fails, those after it are not left, and all are dropped."""
        try:
            for each in self.instruments:
                each.exit_pass_ctx()
        except Exception:
            self.instruments = []
            raise

    def enables(self, info: "PassInfo") -> bool:
        is_wanted = info.name in self.required_pass or info.opt_level <= self.opt_level
        return is_wanted and info.name not in self.disabled_pass


def _checked(instruments: Sequence[Any] | None) -> list[Any]:
    for each in instruments or ():
        is_one = hasattr(each, "should_run") and not isinstance(each, type)
        require(is_one, f"{each!r} is not an instance of a class under `@pass_instrument`")
    return list(instruments or ())


DEFAULT = PassContext()


@dataclass(frozen=True)
class PassInfo:
    opt_level: int
    name: str
    required: Sequence[str] = ()


class Pass:
    """Called on a module, it gives a new one, whatever the context's level."""

    def __init__(self, info: PassInfo, transform: Callable[..., Any]) -> None:
        self.info, self._transform = info, transform

    def __call__(self, mod: IRModule) -> IRModule:
        if not isinstance(mod, IRModule):
            advice = "Make one with `tvm.IRModule.from_expr`."
            raise Error(f"{self.info.name} takes a module, not a {type(mod).__name__}. {advice}")
        context = PassContext.current()
        if self.info.name not in context.required_pass:
            votes = [each.should_run(mod, self.info) for each in context.instruments]
            if not all(votes):
                return mod
        for each in context.instruments:
            each.run_before_pass(mod, self.info)
        mod = self.run(mod.clone(), context)
        for each in context.instruments:
            each.run_after_pass(mod, self.info)
        return mod

    def run(self, mod: IRModule, context: PassContext) -> IRModule:
        result = self._transform(mod, context)
        if not isinstance(result, IRModule):
            raise Error(f"the pass {self.info.name} must return a module, not {result!r}")
        return result


class ModulePass(Pass):
    """Its transform takes a module and the context."""


class FunctionPass(Pass):
    """Its transform takes each function in turn, the module and the context."""

    def run(self, mod: IRModule, context: PassContext) -> IRModule:
        for name, function in mod.functions_items():
            if not function.attrs.get("SkipOptimization"):
                result = self._transform(function, mod, context)
                if not isinstance(result, Function):
                    said = f"the pass {self.info.name} must return a relay.Function"
                    raise Error(f"{said}, not {result!r}")
                mod[name] = result
        return InferType()(mod)


class Sequential(Pass):
    """Runs those of its passes that the context enables, each after the ones that it requires."""

    def __init__(
        self,
        passes: Sequence[Callable[[Any], Any]] | None = None,
        opt_level: int = 0,
        name: str = "sequential",
        required: Sequence[str] | None = None,
    ) -> None:
        super().__init__(PassInfo(opt_level, name, list(required or ())), self._in_turn)
        self.passes = list(passes or ())

    def _in_turn(self, mod: IRModule, context: PassContext) -> IRModule:
        for each in self.passes:
            if isinstance(each, Pass):
                if not context.enables(each.info):
                    continue
                for name in each.info.required:
                    known = f"It can require: {', '.join(BUILT_IN)}."
                    require(name in BUILT_IN, f"{each.info.name} requires {name!r}. {known}")
                    mod = BUILT_IN[name]()(mod)
            mod = each(mod)
        return mod


def _decorator(kind: type[Pass], method: str) -> Callable[..., Any]:
    def decorate(
        pass_func: Any = None,
        opt_level: int | None = None,
        name: str | None = None,
        required: Sequence[str] | None = None,
    ) -> Any:
        """Makes a pass of a function. Of a class, it makes one whose instances are passes."""
        require(isinstance(opt_level, int), "a pass needs `opt_level=`, the least that runs it")
        if pass_func is None:
            return functools.partial(decorate, opt_level=opt_level, name=name, required=required)
        info = PassInfo(opt_level or 0, name or pass_func.__name__, list(required or ()))
        if not isinstance(pass_func, type):
            return kind(info, pass_func)
        require(hasattr(pass_func, method), f"the class {info.name} needs the method `{method}`")

        def start(self: Pass, *arguments: Any, **named: Any) -> None:
            vars(self)["_own"] = own = pass_func(*arguments, **named)
            kind.__init__(self, info, getattr(own, method))

        def member(self: Pass, name: str) -> Any:
            return getattr(vars(self).get("_own"), name)

        members = {"__init__": start, "__getattr__": member, "__doc__": pass_func.__doc__}
        return type(pass_func.__name__, (kind,), members)

    return decorate


module_pass = _decorator(ModulePass, "transform_module")
function_pass = _decorator(FunctionPass, "transform_function")


def InferType() -> Pass:
    """Most expressions have their types already. This gives the rest theirs, or says why not."""

    def infer(mod: IRModule, context: PassContext) -> IRModule:
        for name, function in mod.functions_items():
            name.function = function
        for name, function in mod.functions_items():
            mod.inlined(function, [name.name_hint])  # It refuses recursion, and unknown names.
            mod[name] = typed(function)
        return mod

    return ModulePass(PassInfo(0, "InferType"), infer)


def PrintIR(header: str = "", show_meta_data: bool = False) -> Pass:
    def show(mod: IRModule, context: PassContext) -> IRModule:
        print(f"PrintIR({header}):\n{mod}")
        return mod

    return ModulePass(PassInfo(0, "PrintIR"), show)


BUILT_IN["InferType"] = InferType
