"""`tvm.transform`: the options of the builds inside a `with` block."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar, Token
from typing import Any, Self

from ...errors import require
from .names import lacking

__getattr__ = lacking(__name__)

_current: ContextVar["PassContext | None"] = ContextVar("pass_context", default=None)


class PassContext:
    """`passes` are Stepwell's own kind. Names of TVM's passes, and its `config`, have no effect."""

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
        require(not instruments, "pass instruments are not supported")
        require("tir.add_lower_pass" not in (config or {}), "TIR passes are not supported")
        self.opt_level, self.passes = opt_level, tuple(passes)
        self._tokens: list[Token[PassContext | None]] = []

    @staticmethod
    def current() -> "PassContext":
        return _current.get() or PassContext(opt_level=3)

    def __enter__(self) -> Self:
        self._tokens.append(_current.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._tokens.pop())


class Sequential:
    def __init__(
        self, passes: Sequence[Callable[[Any], Any]] = (), opt_level: int = 0, name: str = ""
    ) -> None:
        self.passes = tuple(passes)

    def __call__(self, mod: Any) -> Any:
        for each in self.passes:
            mod = each(mod)
        return mod
