"""What a compiled model says about itself, the same from every back end."""

import json
import re
from dataclasses import asdict
from typing import Protocol

from ..errors import require
from .summary import FAULTS, Summary

FORMAT_VERSION = 1
MAX_THREADS = 256

# Statuses of a run. A failed check in launch `i` gives `FIRST_LAUNCH_STATUS + i`.
UNSUPPORTED_CPU, BAD_ARGUMENT, FIRST_LAUNCH_STATUS = 1, 2, 3
UNKNOWN_STATUS_TEXT = "unknown status"


class Target(Protocol):
    """What a library records about the CPU that it is for."""

    @property
    def name(self) -> str: ...
    @property
    def architecture(self) -> str: ...
    @property
    def features(self) -> frozenset[str]: ...


def status_texts(summary: Summary, target: Target | None = None) -> list[str]:
    """The text of each status, from 0 up. Names in it come from the user's model."""
    needs = f" ({target.name}: {', '.join(sorted(target.features))})" if target else ""
    texts = [
        "success",
        f"this CPU lacks a feature of the model's target{needs}. Compile it for this CPU.",
        "a pointer is null, the workspace is not 64-byte aligned, or threads is less than 1",
    ]
    for launch in summary.launches:
        nodes = ", ".join(launch.sources) or f"kernel {launch.kernel}"
        faults = " Or ".join(FAULTS[fault] for fault in launch.faults) or "a check has failed."
        text = f"{nodes}: {faults}"
        texts.append(text.replace("\0", "\\0").encode(errors="backslashreplace").decode())
    return texts


def manifest(summary: Summary, target: Target, name: str = "model") -> str:
    """JSON, all in ASCII. `name` is the prefix of the C symbols.

    A loader finds it in a file by its first two keys, so those must stay as they are. Once a
    library is linked, `runtime.image.seal` writes eight hex digits over the checksum's value.
    """
    fields = {
        "format": "stepwell",
        "format_version": FORMAT_VERSION,
        "name": name,
        "target": target.name,
        "architecture": target.architecture,
        "features": sorted(target.features),
        "inputs": [asdict(port) for port in summary.inputs],
        "outputs": [asdict(port) for port in summary.outputs],
        "checksum": "unsealed",
    }
    return json.dumps(fields)


def require_prefix(name: object) -> None:
    is_identifier = isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)
    require(
        is_identifier,
        f"{name!r} cannot prefix C symbols. Use a letter, then letters, digits or underscores.",
    )
