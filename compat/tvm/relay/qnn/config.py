"""How `requantize` rounds where its call does not say, and so how the ops built on it do."""

from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from typing import Self

from .....errors import require

_CHOICES = {"rounding": ("UPWARD", "TONEAREST"), "compute_dtype": ("int64", "float32", "float64")}


@dataclass(frozen=True)
class RequantizeConfig:
    """It applies to the modules that are built inside its `with`."""

    rounding: str = "UPWARD"
    compute_dtype: str = "int64"
    _tokens: list[Token["RequantizeConfig"]] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            given = getattr(self, name)
            require(given in choices, f"{name} is one of {', '.join(choices)}; not {given!r}")

    def overridden(self, rounding: str, compute_dtype: str) -> "RequantizeConfig":
        """By a call's attributes, in which the text "None" leaves a choice open."""
        return RequantizeConfig(
            self.rounding if rounding == "None" else rounding,
            self.compute_dtype if compute_dtype == "None" else compute_dtype,
        )

    def __enter__(self) -> Self:
        self._tokens.append(_current.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._tokens.pop())


_current = ContextVar[RequantizeConfig]("requantize_config")


def current_requantize_config() -> RequantizeConfig:
    return _current.get(RequantizeConfig())


def requantize_config(rounding: str = "UPWARD", compute_dtype: str = "int64") -> RequantizeConfig:
    return RequantizeConfig(rounding, compute_dtype)
