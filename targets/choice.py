"""From what a user names to a target that is safe to hand to LLVM, which aborts on a bad one."""

import difflib
from collections.abc import Collection
from dataclasses import replace

from ..errors import Error, require
from .detect import host
from .features import CPUS, FEATURES, with_implied
from .systems import LINUX, SYSTEMS, System, triples
from .table import TARGETS, triple_for
from .target import COST_FIELDS, Target


def lookup(target: str | Target) -> Target:
    """A target by its name, or a user's own, checked and with its implied features added."""
    if isinstance(target, Target):
        try:
            return _checked(target)
        except Error as error:
            raise Error(f"target {target.name!r}: {error}") from None
    require(isinstance(target, str), f"a target is a name or a Target, not {target!r}")
    _require_known("target", target, ["host", *TARGETS])
    return host() if target == "host" else TARGETS[target]


def system_named(name: str) -> System:
    _require_known("system", name, SYSTEMS)
    return SYSTEMS[name]


def for_system(target: Target, system: System) -> Target:
    """The same CPU under this operating system. The C form is the same for all."""
    require(
        target.architecture in (*system.platforms, "c"),
        f"target {target.name} is {target.architecture}, and code for {system.title} is "
        f"{' or '.join(system.platforms)}. Choose another target or system.",
    )
    return replace(target, triple=triple_for(system, target.architecture, target.features))


def _require_known(kind: str, name: object, known: Collection[str]) -> None:
    if not isinstance(name, str) or name not in known:
        nearest = difflib.get_close_matches(str(name).lower(), known, cutoff=0.5)
        hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
        choices = ", ".join(known) or "none"
        raise Error(f"unknown {kind} {name!r}.{hint} The choices are: {choices}.")


def _checked(target: Target) -> Target:
    require(isinstance(target.name, str) and target.name, "the name must be text")
    architecture, features = target.architecture, target.features
    _require_known("architecture", architecture, FEATURES)
    known = triples(architecture) or {"": LINUX}
    spellings = {t.replace("-unknown", ""): t for t in known} | {t: t for t in known}
    _require_known(f"{architecture} triple", target.triple, spellings)
    _require_known(f"{architecture} CPU", target.cpu, CPUS[architecture])
    is_set = isinstance(features, Collection) and not isinstance(features, str)
    require(is_set, "the features must be a set of names")
    for feature in features:
        _require_known(f"{architecture} feature", feature, FEATURES[architecture])
    limits = {
        "vector_bytes": (4 if target.is_microcontroller else 16, 64),
        "vector_registers": (8, 64),
        "l1_bytes": (2**10, 2**30),
        "l2_bytes": (2**10, 2**32),
        **dict.fromkeys(COST_FIELDS, (1, 2**30)),
    }
    for field, (least, most) in limits.items():
        value = getattr(target, field)
        fits = type(value) is int and least <= value <= most
        require(fits, f"{field} must be an integer from {least} to {most}, not {value!r}")
    require(target.vector_bytes.bit_count() == 1, "vector_bytes must be a power of two")
    triple = spellings[target.triple]
    if "fp-armv8" in features or triple.startswith("armv8"):  # Each implies the other in LLVM.
        features = frozenset({*features, "fp-armv8", "hwdiv-arm"})
    return for_system(replace(target, features=with_implied(architecture, features)), known[triple])
