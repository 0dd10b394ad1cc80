"""What a compiled model says about itself, the same from every back end."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple
from typing import Protocol

from ..errors import require
from ..limits import MAX_RANK
from .feeds import spell
from .inventory import Inventory
from .sizes import declared
from .summary import FAULTS, Port, Summary

# A library of fixed shapes keeps the first, so that older loaders go on taking it.
FIXED_FORMAT, OPEN_FORMAT, FLOW_FORMAT, CARRY_FORMAT = 1, 2, 3, 4
MAX_THREADS = 256
# The function that runs a size program.
MEASURE = "stepwell.measure"
# The text that `NAME_manifest` gives.
MANIFEST = "stepwell.manifest"
# A tensor of the C ABI, in 64-bit fields: its pointer, then its extents.
TENSOR_FIELDS = 1 + MAX_RANK

# Statuses of a run. A failed check in launch `i` gives `FIRST_LAUNCH_STATUS + i`.
UNSUPPORTED_CPU, BAD_ARGUMENT, FIRST_LAUNCH_STATUS = 1, 2, 3
UNKNOWN_STATUS_TEXT = "unknown status"
INTERRUPTED_TEXT = "the call was interrupted"
TOO_LARGE_TEXT = (
    "at these sizes, it would pass the limit on a tensor: 64 GiB, or 2 GiB on a 32-bit CPU. "
    "Use smaller inputs."
)


class System(Protocol):
    @property
    def name(self) -> str: ...


class Target(Protocol):
    """What a library records about the CPU that it is for."""

    @property
    def name(self) -> str: ...
    @property
    def architecture(self) -> str: ...
    @property
    def features(self) -> frozenset[str]: ...
    @property
    def system(self) -> System: ...


def no_memory_status(summary: Summary) -> int:
    """It follows those of the launches."""
    return FIRST_LAUNCH_STATUS + len(summary.launches)


def interrupted_status(summary: Summary) -> int:
    return no_memory_status(summary) + 1


def first_input_status(summary: Summary) -> int:
    """All from here up are for shapes, first each input's."""
    return no_memory_status(summary) + 2


def status_texts(
    summary: Summary, refusals: Sequence[str], target: Target | None = None
) -> list[str]:
    """The text of each status, from 0 up. Names in it come from the user's model."""
    needs = f" ({target.name}: {', '.join(sorted(target.features))})" if target else ""
    texts = [
        "success",
        f"this CPU lacks a feature of the model's target{needs}. Compile it for this CPU.",
        "a pointer is null, the workspace is not 64-byte aligned, or threads is less than 1",
    ]
    for launch in summary.launches:
        faults = " Or ".join(FAULTS[fault] for fault in launch.faults) or "a check has failed."
        texts.append(f"{launch.nodes}: {faults}")
    texts.append("`allocate` gave no memory, or memory that is not 64-byte aligned")
    texts.append(INTERRUPTED_TEXT)
    for port in summary.inputs:
        rule = ", and no extent may be negative or too large" if summary.is_open else ""
        texts.append(f'input "{port.name}" must be {spell(port.shape)}{rule}.')
    printable = (text.replace("\0", "\\0") for text in (*texts, *refusals))
    return [text.encode(errors="backslashreplace").decode() for text in printable]


def manifest(
    summary: Summary,
    target: Target,
    name: str = "model",
    inventory: Inventory | None = None,
    metadata: Mapping[str, str] | None = None,
) -> str:
    """JSON, all in ASCII. `name` is the prefix of the C symbols.

    A loader finds it in a file by its first two keys, so those must stay as they are. Once a
    library is linked, `runtime.image.seal` writes eight hex digits over the checksum's value.

    With carried values, `base_version` is the format that the library would have without them.
    No loader needs `system`, `inventory` or `metadata`, so they belong to no one version.
    """
    version = FLOW_FORMAT if summary.has_flow else OPEN_FORMAT if summary.is_open else FIXED_FORMAT
    streaming = {"base_version": version, "carry": list(map(astuple, summary.carried))}
    fields = {
        "format": "stepwell",
        "format_version": CARRY_FORMAT if summary.carried else version,
        "name": name,
        "target": target.name,
        "architecture": target.architecture,
        **({"system": target.system.name} if target.architecture != "c" else {}),
        "features": sorted(target.features),
        "inputs": list(map(_entry, summary.inputs)),
        "outputs": list(map(_entry, summary.outputs)),
        **(streaming if summary.carried else {}),
        **({"inventory": asdict(inventory)} if inventory else {}),
        **({"metadata": dict(metadata)} if metadata else {}),
        "checksum": "unsealed",
    }
    return json.dumps(fields)


def _entry(port: Port) -> dict[str, object]:
    return {"name": port.name, "shape": declared(port.shape), "dtype": port.dtype}


def require_prefix(name: object) -> None:
    is_identifier = isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)
    require(
        is_identifier,
        f"{name!r} cannot prefix C symbols. Use a letter, then letters, digits or underscores.",
    )
