"""`tvm.target`: a target as text, a tag or a dict, and the one of Stepwell's that it comes to."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from contextvars import ContextVar, Token
from typing import Any, Self

from ...errors import Error, require
from ...runtime.hosts import HOST
from ...targets.systems import LINUX, SYSTEMS, System
from ...targets.table import TARGETS
from . import cpus
from .names import lacking
from .nd import Device

__getattr__ = lacking(__name__, {"target": "target"})

_ARM32, _ARM64 = "-mtriple=armv7l-linux-gnueabihf", "-mtriple=aarch64-linux-gnu"
_ANDROID = "-mtriple=arm64-linux-android"
_BOARDS = {
    "rasp3b": f"{_ARM32} -mcpu=cortex-a53",
    "rasp4b": "-mtriple=armv8l-linux-gnueabihf -mcpu=cortex-a72",
    "rasp4b64": f"{_ARM64} -mcpu=cortex-a72",
    "rasp5": f"{_ARM64} -mcpu=cortex-a76",
    "rk3399": _ARM64,
    "ultra96": f"{_ARM64} -mcpu=cortex-a53",
    "thunderx": f"{_ARM64} -mcpu=thunderxt88",
    "beagleai": f"{_ARM32} -mcpu=cortex-a15",
    "stm32mp1": f"{_ARM32} -mcpu=cortex-a7",
    "pynq": "-mtriple=armv7a-linux-eabi",
    **dict.fromkeys(["pixel2", "mate10", "mate10pro", "p20", "p20pro"], _ANDROID),
}
_C5_CORES = {
    "skylake-avx512": {
        "large": 1, "xlarge": 2, "2xlarge": 4, "4xlarge": 8, "9xlarge": 18, "18xlarge": 36,
    },
    "cascadelake": {"12xlarge": 24, "24xlarge": 48},
}  # fmt: skip
_TAGS = {
    "raspberry-pi/4b-aarch64": f"llvm {_BOARDS['rasp4b64']} -mattr=+neon -num-cores=4",
    **{
        f"aws/cpu/c5.{size}": f"llvm -mcpu={cpu} -num-cores={cores}"
        for cpu, sizes in _C5_CORES.items()
        for size, cores in sizes.items()
    },
}
_LISTS = "keys", "libs", "mattr"
_NUMBERS = "num-cores", "opt-level"
_FLAGS = "link-params", "system-lib", "unpacked-api"
_TEXTS = "device", "executor", "jit", "mcpu", "mfloat-abi", "model", "mtriple", "runtime", "tag"
_OPTIONS = *_LISTS, *_NUMBERS, *_FLAGS, *_TEXTS
# These and -mfloat-abi decide the code. Most others pick among TVM's own schedules and runtimes.
_DECIDING = "mtriple", "mcpu", "mattr"

_current: ContextVar["Target | None"] = ContextVar("target", default=None)


class TargetKind(str):
    @property
    def name(self) -> str:
        return str(self)


class Target:
    """`name` is the Stepwell target that it comes to, and `threads` is its `-num-cores`."""

    def __init__(self, target: Any, host: Any = None) -> None:
        try:
            options = _options(target)
            host = options.pop("host", None) if host is None else host
            self.host: Target | None = None if host in (None, "stackvm") else Target(host)
            self.kind = TargetKind(options.pop("kind", ""))
            is_known = self.kind in ("llvm", *TARGETS)
            require(is_known, 'Stepwell compiles for CPUs: use "llvm" or "c"')
            self.attrs = {n: _value(n, v) for n, v in sorted(options.items()) if n != "host"}
            self.name: str = self._choose()
            for name in self.attrs:  # Last, since an unserved system brings options of its own.
                require(name in _OPTIONS, f"the option -{name} is not supported. Leave it out.")
        except Error as error:
            raise Error(f'target "{target}": {error}') from None
        self.keys: list[str] = self.attrs.pop("keys", None) or self._usual_keys()
        self.mcpu: str = self.attrs.get("mcpu", "")
        self.mattr: list[str] = self.attrs.get("mattr", [])
        self.libs: list[str] = self.attrs.get("libs", [])
        self.model: str = self.attrs.get("model", "unknown")
        self.device_name: str = self.attrs.get("device", "")
        self.threads: int | None = self.attrs.get("num-cores") or None
        self._tokens: list[Token[Target | None]] = []

    def _choose(self) -> str:
        """In TVM the host's options make a CPU's code. So they count, where the target has none."""
        if self.kind in TARGETS:
            return str(self.kind)
        triple, cpu, features = (self.attrs.get(name, "") for name in _DECIDING)
        own = cpus.choose(triple, cpu, features, self.attrs.get("mfloat-abi", ""))
        if self.host is None or self.host.name in ("host", "c"):
            return own
        if own == "host":
            return self.host.name
        is_alike = TARGETS[own].architecture == TARGETS[self.host.name].architecture
        require(is_alike, f'its host, "{self.host}", has another architecture')
        return own

    @property
    def system(self) -> System:
        """That of its libraries: what a triple or its name says, or this machine's for its CPU."""
        for each in self, self.host or self:
            if named := cpus.system_of(each.attrs.get("mtriple", "")):
                return SYSTEMS[named]
        if self.name in TARGETS and (own := TARGETS[self.name].system) is not LINUX:
            return own
        here = HOST.architecture()
        is_here = self.name in ("host", "c") or TARGETS[self.name].architecture == here
        return SYSTEMS.get(HOST.name, LINUX) if is_here else LINUX

    def _usual_keys(self) -> list[str]:
        is_arm = self.attrs.get("mtriple", "").startswith(("arm", "aarch64"))
        keys = [self.attrs.get("device"), "arm_cpu" if is_arm else None, "cpu"]
        return list(dict.fromkeys(filter(None, keys)))

    def export(self) -> dict[str, Any]:
        host = {} if self.host is None else {"host": self.host.export()}
        return {"kind": str(self.kind), "keys": self.keys, **self.attrs, **host}

    def get_target_device_type(self) -> int:
        return Device.device_type

    def with_host(self, host: Any = None) -> "Target":
        return Target(self, host)

    @staticmethod
    def current(allow_none: bool = True) -> "Target | None":
        require(allow_none or _current.get(), "no target is given, or set by `with Target(...)`")
        return _current.get()

    def __enter__(self) -> Self:
        self._tokens.append(_current.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._tokens.pop())

    def __repr__(self) -> str:
        def word(name: str, value: Any) -> str:
            return f"-{name}={shlex.quote(','.join(value) if name in _LISTS else str(value))}"

        options = {"keys": self.keys, **self.attrs}
        return " ".join([self.kind, *(word(*each) for each in options.items() if each[1] != [])])


def _options(given: Any) -> dict[str, Any]:
    """By name, with the `kind` among them."""
    if isinstance(given, Target):
        return given.export()
    if isinstance(given, Mapping):
        return {str(name): value for name, value in given.items()}
    require(isinstance(given, str), "a target is text, a dict or a Target")
    text = _TAGS.get(given.strip(), given.strip())
    try:
        if text.startswith("{"):
            return dict(json.loads(text))
        kind, *words = shlex.split(re.sub(r"\s*([=,])\s*(?=\S)", r"\1", text)) or [""]
    except ValueError as error:
        raise Error(f"it cannot be read: {error}") from None
    require("/" not in kind, f"the tags for CPUs are: {', '.join(_TAGS)}")
    options: dict[str, Any] = {"kind": kind}
    while words:
        word = words.pop(0)
        require(word.startswith("-"), f"{word!r} is not an option, which starts with -")
        name, equals, value = word.lstrip("-").partition("=")
        name = "mtriple" if name == "target" else name
        if not equals and name in _FLAGS:
            value = words.pop(0) if words and not words[0].startswith("-") else "1"
        elif not equals and name in (*_OPTIONS, "host"):
            require(words, f"the option -{name} needs a value")
            value = words.pop(0)
        options[name] = f"{options[name]},{value}" if name in _LISTS and name in options else value
    return options


def _value(name: str, given: Any) -> Any:
    if name in _LISTS:
        items = given if isinstance(given, list | tuple) else [given]
        return [part for item in items for part in str(item).split(",") if part]
    if name in _NUMBERS:
        require(str(given).isdecimal(), f"-{name} must be a whole number, not {given!r}")
        return int(given)
    if name in _FLAGS:
        return int(str(given).lower() not in ("0", "false"))
    return str(given)


def for_build(target: Any, host: Any = None) -> Target:
    """By default the current one. A list of targets, or a dict of them by device, holds one."""
    if isinstance(target, Mapping) and "kind" not in target:
        target = list(target.values())
    if isinstance(target, list | tuple):
        require(len(target) == 1, f"a build is for one target, not for {len(target)}")
        (target,) = target
    return Target(target or Target.current() or "llvm", host)


def create(target: Any) -> Target:
    return Target(target)


def list_tags() -> dict[str, Target]:
    return {tag: Target(tag) for tag in _TAGS}


def arm_cpu(model: str = "unknown", options: str | Sequence[str] | None = None) -> Target:
    extra = options if isinstance(options, str) else " ".join(options or ())
    known = model in _BOARDS or "-mtriple" in extra or "-target" in extra
    require(known, f"unknown board {model!r}. Give a triple, or one of: {', '.join(_BOARDS)}.")
    return Target(f"llvm -device=arm_cpu -model={model} {_BOARDS.get(model, '')} {extra}".strip())


def rasp(options: str | Sequence[str] | None = None) -> Target:
    return arm_cpu("rasp3b", options)
