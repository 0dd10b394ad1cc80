"""What a compile depends on, as a digest. Where that cannot be known, there is no key."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from pathlib import Path

from ... import targets
from ...locks import IMPORTED_AT
from ...runtime.hosts import HOST
from ...runtime.model import thread_count
from ..options import Options
from . import store

PACKAGE = __name__.partition(".")[0]
_ROOT = str(Path(__file__).parents[2])
_LIBRARIES = ("llvmlite", "numpy", "onnx", "xdsl")
# Each has an `is_extended`. One that was never imported has had nothing added to it.
_REGISTRIES = ("frontends.onnx", "lowering.graph_to_te", "schedules", "targets.intrinsics")


def is_usable(options: Options) -> bool:
    """Whether code for this process is decided by the model, these options and our own source."""
    if options.passes or options.check or options.on or not store.capacity():
        return False
    registries = filter(None, (sys.modules.get(f"{PACKAGE}.{name}") for name in _REGISTRIES))
    is_extended = any(registry.is_extended() for registry in registries)
    return not is_extended and targets.runs_on_host(targets.lookup(options.target))


def key(model: object, options: Options) -> str | None:
    """`model` stands for what is compiled, in terms that JSON can hold."""
    version = compiler_version()
    if version is None:
        return None
    machines = _spell(targets.lookup(options.target)), _spell(targets.host())
    settings = thread_count(options.threads), int(options.opt_level), sorted(options.tuned.items())
    rewrites = options.precision, options.disabled_passes
    try:
        text = json.dumps([version, machines, settings, rewrites, model])
    except (TypeError, ValueError):
        return None
    return hashlib.sha256(text.encode()).hexdigest()


def kernel_key(digest: str, target: targets.Target) -> str | None:
    """A kernel's function holds its schedule, so no option but the target bears on its code."""
    version = compiler_version()
    return version and hashlib.sha256(f"{version}{_spell(target)}{digest}".encode()).hexdigest()


@cache
def _spell(target: targets.Target) -> str:
    return json.dumps(asdict(target) | {"features": sorted(target.features)})


@cache
def compiler_version() -> str | None:
    """A digest of our source and of our libraries' versions."""
    from importlib import metadata

    try:
        versions = [sys.version, *map(metadata.version, _LIBRARIES)]
        state = hashlib.sha256(repr(versions).encode())
        for file in _sources(_ROOT):
            name = os.fsencode(file.path.removeprefix(_ROOT))
            state.update(b"%b\0%b\0" % (name, Path(file).read_bytes()))
    except (OSError, ImportError):
        return None
    return state.hexdigest() if is_unedited() else None


def is_unedited() -> bool:
    """Whether the source on disk is what this process runs. An upgrade may have replaced it."""
    try:
        return max(HOST.changed_at(file.stat()) for file in _sources(_ROOT)) < IMPORTED_AT
    except (OSError, ValueError):
        return False


def _sources(package: str) -> Iterator[os.DirEntry[str]]:
    for entry in sorted(os.scandir(package), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry
        elif entry.is_dir() and Path(entry, "__init__.py").exists():
            yield from _sources(entry.path)
