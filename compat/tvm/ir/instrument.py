"""`tvm.instrument`: objects that watch the passes in a `PassContext`."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..names import lacking

__getattr__ = lacking(__name__)


class PassInstrument:
    def enter_pass_ctx(self) -> None:
        pass

    def exit_pass_ctx(self) -> None:
        pass

    def should_run(self, mod: Any, info: Any) -> bool:
        return True

    def run_before_pass(self, mod: Any, info: Any) -> None:
        pass

    def run_after_pass(self, mod: Any, info: Any) -> None:
        pass


def pass_instrument(pi_cls: type | None = None) -> Any:
    """The class, with the hooks that it lacks doing nothing."""
    if pi_cls is None:
        return pass_instrument
    return type(pi_cls.__name__, (pi_cls, PassInstrument), {"__doc__": pi_cls.__doc__})


@dataclass
class _Timing:
    name: str
    depth: int
    start: float
    seconds: float | None = None


class PassTimingInstrument(PassInstrument):
    def __init__(self) -> None:
        self._timings: list[_Timing] = []

    def enter_pass_ctx(self) -> None:
        self._timings = []

    def run_before_pass(self, mod: Any, info: Any) -> None:
        depth = sum(each.seconds is None for each in self._timings)
        self._timings.append(_Timing(info.name, depth, time.perf_counter()))

    def run_after_pass(self, mod: Any, info: Any) -> None:
        for each in [each for each in self._timings if each.seconds is None][-1:]:
            each.seconds = time.perf_counter() - each.start

    def render(self) -> str:
        """A line for each pass that has run, indented under the one that ran it."""
        done = [each for each in self._timings if each.seconds is not None]
        lines = [f"{'  ' * t.depth}{t.name}: {(t.seconds or 0) * 1e6:.0f}us\n" for t in done]
        return "".join(lines)


class PassPrintingInstrument(PassInstrument):
    def __init__(
        self, print_before_pass_names: Sequence[str], print_after_pass_names: Sequence[str]
    ) -> None:
        self._before, self._after = print_before_pass_names, print_after_pass_names

    def run_before_pass(self, mod: Any, info: Any) -> None:
        if info.name in self._before:
            print(f"Print IR before {info.name}:\n{mod}")

    def run_after_pass(self, mod: Any, info: Any) -> None:
        if info.name in self._after:
            print(f"Print IR after {info.name}:\n{mod}")


class PrintBeforeAll(PassInstrument):
    def run_before_pass(self, mod: Any, info: Any) -> None:
        print(f"Before {info.name}:\n{mod}")


class PrintAfterAll(PassInstrument):
    def run_after_pass(self, mod: Any, info: Any) -> None:
        print(f"After {info.name}:\n{mod}")
