"""The tuning log: JSON, with one entry a line for each decision on each machine.

An entry only names one of the options that a pass would offer. So one that is out of date, or was
edited, can cost speed and nothing else.
"""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from .. import limits
from ..errors import Error, require
from ..runtime.files import is_stream, reporting, staged
from ..runtime.hosts import HOST
from ..targets import Target

FORMAT, VERSION = "stepwell-tuning", 2
_ADVICE = "Restore it, or delete it and run `stepwell tune` again."


class Machine(NamedTuple):
    cpu: str
    threads: int

    @classmethod
    def of(cls, target: Target, threads: int) -> Self:
        return cls(f"{target.architecture} {target.cpu}", threads)

    def __str__(self) -> str:
        return f"{self.cpu} with {self.threads} thread{'s' if self.threads > 1 else ''}"


class Site(NamedTuple):
    """A decision, such as "tile", about every layer that fits a description.

    An entry from version 1 keeps its own description, and holds only for its `vector_bits`.
    """

    decision: str
    computation: str
    vector_bits: int | None = None


@dataclass
class Entry:
    """`choice` is None for the default. `tried` holds times, as shares of a rival's."""

    choice: str | None = None
    tried: dict[str, float] = field(default_factory=dict)

    def merged(self, before: "Entry", rival: "Entry") -> "Entry":
        """What another search stored, with the changes that made this entry from `before`."""
        if rival == before or self.choice != before.choice:
            return self
        new = {k: ratio for k, ratio in self.tried.items() if ratio != before.tried.get(k)}
        return Entry(rival.choice, rival.tried | new)


@dataclass
class Log:
    entries: dict[Machine, dict[Site, Entry]] = field(default_factory=dict)

    @classmethod
    def of(cls, machine: Machine, chosen: Mapping[Site, str | None]) -> Self:
        return cls({machine: {site: Entry(label) for site, label in chosen.items()}})

    def chosen(self, machine: Machine) -> dict[Site, str | None]:
        return {site: entry.choice for site, entry in self.entries.get(machine, {}).items()}

    def labels(self, target: Target, threads: int) -> dict[tuple[str, str], str | None]:
        """What a compile follows, by decision and computation."""
        chosen = self.chosen(Machine.of(target, threads))
        former = {s[:2]: chosen[s] for s in chosen if s.vector_bits == 8 * target.vector_bytes}
        return former | {s[:2]: chosen[s] for s in chosen if s.vector_bits is None}

    @classmethod
    def read(cls, path: Path) -> Self:
        log = cls()
        for number, row in enumerate(_rows(path), 1):
            match row:
                case {
                    "cpu": str(cpu),
                    "threads": int(threads),
                    "decision": str(decision),
                    "computation": str(computation),
                    "vector_bits": int() | None as vector_bits,
                    "choice": str() | None as choice,
                    "tried": dict(tried),
                } if all(map(_is_ratio, tried.values())):
                    entries = log.entries.setdefault(Machine(cpu, threads), {})
                    entries[Site(decision, computation, vector_bits)] = Entry(choice, tried)
                case _:
                    raise Error(f"{path}: entry {number} of the tuning log is damaged. {_ADVICE}")
        return log

    @classmethod
    def resume(cls, path: Path) -> Self:
        """An empty file, as `mktemp` leaves, is a log yet to be written."""
        with reporting(path):
            is_redirected = is_stream(path) and path.is_file()
            require(not is_redirected, f"{path} cannot be a tuning log. Name the file itself.")
            return cls.read(path) if path.exists() and path.stat().st_size else cls()

    def merge_into(self, path: Path, before: "Log") -> None:
        """Store what has changed since `before`, and keep what other searches have stored."""
        with reporting(path), HOST.locked(path):
            stored = Log.resume(path)
            for machine, entries in self.entries.items():
                rivals = stored.entries.setdefault(machine, {})
                for site, entry in entries.items():
                    old = before.entries.get(machine, {}).get(site, Entry())
                    rivals[site] = entry.merged(old, rivals.get(site, old))
            stored.write(path)

    def write(self, path: Path) -> None:
        rows = ",\n".join(
            json.dumps(machine._asdict() | site._asdict() | vars(entry))
            for machine, entries in self.entries.items()
            for site, entry in entries.items()
        )
        text = f'{{"format": "{FORMAT}", "version": {VERSION}, "entries": [\n{rows}\n]}}\n'
        with staged(path) as (draft,):
            draft.write_text(text, encoding="ascii", newline="\n")


def _is_ratio(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < math.inf


def _rows(path: Path) -> list[Any]:
    try:
        with path.open("rb") as file:
            data = file.read(limits.MAX_TEXT_BYTES)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise Error(f"cannot read the tuning log {path}: {reason}") from None
    foreign = f"{path} is not a tuning log. Name a file that `stepwell tune` wrote."
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        require(FORMAT.encode() in data[:100], foreign)
        raise Error(
            f"{path}: the tuning log is cut short or damaged ({error}). {_ADVICE}"
        ) from None
    require(isinstance(document, dict) and document.get("format") == FORMAT, foreign)
    version, rows = document.get("version"), document.get("entries")
    require(
        type(version) is int and 1 <= version <= VERSION,
        f"{path} is a tuning log of version {version!r}, and this Stepwell reads versions up to "
        f"{VERSION}. Upgrade Stepwell, or tune again.",
    )
    require(isinstance(rows, list), f"{path}: the tuning log has lost its entries. {_ADVICE}")
    return [*map(_from_version_1, rows)] if version == 1 else list(rows)


def _from_version_1(row: object) -> object:
    """Its CPU ended in the width of the vectors, and its computation was called a kernel."""
    match row:
        case {"cpu": str(cpu), "kernel": kernel, **rest}:
            found = re.fullmatch(r"(.*) (\d{1,4})-bit", cpu)
            name, bits = (found[1], int(found[2])) if found else (cpu, None)
            return rest | {"cpu": name, "computation": kernel, "vector_bits": bits}
    return None
