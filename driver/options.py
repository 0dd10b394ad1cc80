"""How a user asks for a model to be compiled. This file does not need xDSL."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from .. import targets
from ..errors import Error, require
from ..locks import IMPORTING
from ..runtime.model import thread_count
from ..targets import Target
from .tuning_log import Log, Machine

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

PRECISIONS = "float32", "float16", "bfloat16"


@dataclass(frozen=True)
class Options:
    """As the user gave them: "host" and `threads=None` mean something else on another machine.

    With `on`, those two are replaced at once by the device's CPU and its cores.
    """

    target: str | Target = "host"
    threads: int | None = None
    opt_level: int = 3
    passes: Sequence["ModulePass"] = ()
    tuning: str | os.PathLike[str] | Log | None = None
    check: bool = False
    precision: str | None = None
    on: str | None = None
    disabled_passes: Sequence[str] = ()

    def __post_init__(self) -> None:
        with IMPORTING:  # Asking for the host imports llvmlite, and calls it.
            targets.lookup(self.target)
        thread_count(self.threads)
        is_level = not isinstance(self.opt_level, bool | float) and self.opt_level in range(4)
        require(is_level, f"opt_level must be 0, 1, 2 or 3, not {self.opt_level!r}")
        is_known = isinstance(self.precision, str | None) and self.precision in (None, *PRECISIONS)
        require(
            is_known, f"precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}"
        )
        passes = tuple(self.passes) if isinstance(self.passes, Iterable) else (self.passes,)
        for given in passes:
            from xdsl.passes import ModulePass

            if not isinstance(given, ModulePass):
                raise Error(f"passes must be xDSL ModulePass objects, as in [MyPass()]: {given!r}")
        object.__setattr__(self, "passes", passes)
        object.__setattr__(self, "disabled_passes", _optional(self.disabled_passes))
        if self.on is not None:
            self._adopt_device(self.on)
        if self.tuning is not None and not isinstance(self.tuning, Log):
            object.__setattr__(self, "tuning", self._read_log())

    def _adopt_device(self, host: str) -> None:
        with IMPORTING:
            from .devices.device import find

        device = find(host)
        if self.target == "host":
            object.__setattr__(self, "target", device.target)
        elif (chosen := targets.lookup(self.target)).architecture != "c":
            device.require_runs(chosen.name, chosen.architecture, chosen.features)
        if self.threads is None:
            object.__setattr__(self, "threads", device.cores)

    @property
    def machine(self) -> Machine:
        return Machine.of(targets.lookup(self.target), thread_count(self.threads))

    @property
    def tuned(self) -> dict[tuple[str, str], str | None]:
        """What the tuning log chooses for this machine."""
        log = self.tuning if isinstance(self.tuning, Log) else Log()
        return log.labels(targets.lookup(self.target), thread_count(self.threads))

    def _read_log(self) -> Log:
        """It is read once and kept, so that a pickled model does not need the file."""
        if not isinstance(self.tuning, str | os.PathLike):
            raise Error(f"tuning must be the path of a tuning log, not {self.tuning!r}")
        log = Log.read(Path(self.tuning))
        if self.threads is None and self.target != "host" and self.machine not in log.entries:
            # This machine's cores say nothing about those of the one that the code is for.
            counts = (each.threads for each in log.entries if each.cpu == self.machine.cpu)
            object.__setattr__(self, "threads", max(filter(lambda n: n > 0, counts), default=None))
        if log.entries and self.machine not in log.entries:
            others = "; ".join(map(str, log.entries))
            message = f"{self.tuning} is not used: it is for {others}, and not {self.machine}"
            warnings.warn(message, stacklevel=5)
        return log


def _optional(given: object) -> tuple[str, ...]:
    """The names in one order, so that equal choices share the cache."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise Error(f'disabled_passes must be a list of names, as in ["use-winograd"]: {given!r}')
    if not (names := list(given)):
        return ()
    with IMPORTING:
        from ..pipeline import OPTIONAL

    for name in names:
        known = ", ".join(OPTIONAL)
        require(name in OPTIONAL, f"{name!r} cannot be disabled. These passes can: {known}.")
    return tuple(sorted(set(names)))
