"""`tvm.target`: from LLVM's options to the nearest of Stepwell's targets that the CPU can run."""

from collections.abc import Sequence
from contextvars import ContextVar, Token
from typing import Self

from ...errors import Error, require
from ...targets.detect import host_architecture
from .names import lacking

__getattr__ = lacking(__name__)

# For each architecture: a target of ours, and the `-mcpu` names that can run its code.
_CPUS = {
    "x86_64": {
        "x86-64": "generic x86-64 nocona core2 penryn atom bonnell k8 opteron amdfam10",
        "x86-64-v2": "x86-64-v2 nehalem corei7 westmere sandybridge corei7-avx "
        "ivybridge core-avx-i silvermont goldmont tremont",
        "x86-64-v3": "x86-64-v3 core-avx2 haswell broadwell skylake alderlake raptorlake "
        "meteorlake znver1 znver2 znver3",
        "x86-64-v4": "x86-64-v4 skylake-avx512 skx cannonlake",
        "cascadelake": "cascadelake cooperlake",
        "icelake-server": "icelake-server icelake-client tigerlake rocketlake sapphirerapids "
        "emeraldrapids graniterapids znver4 znver5",
    },
    "aarch64": {
        "aarch64": "generic cortex-a35 cortex-a53 cortex-a57 cortex-a73 carmel",
        "rasp4b64": "cortex-a72",
        "rasp5": "cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-a78ae cortex-x1 "
        "neoverse-n1",
        "neoverse-v1": "neoverse-v1 neoverse-v2 neoverse-n2 cortex-a510 cortex-a710 cortex-x2",
    },
    "arm": {
        "cortex-a9": "generic cortex-a8 cortex-a9",
        "armv7": "cortex-a7 cortex-a12 cortex-a15 cortex-a17 cortex-a35 cortex-a53",
        "rasp4b": "cortex-a57 cortex-a72 cortex-a73 cortex-a76",
    },
}
# `-mattr` features that raise a target to a later one in its architecture's table.
_FEATURES = {
    "+sse4.2": "x86-64-v2",
    "+avx": "x86-64-v2",
    "+avx2": "x86-64-v3",
    "+avx512f": "x86-64-v3",
    "+avx512bw": "x86-64-v4",
    "+avx512vnni": "cascadelake",
    "+vfp4": "armv7",
    "+dotprod": "rasp5",
    "+i8mm": "neoverse-v1",
}
_BOARDS = {
    "rasp3b": "-mtriple=armv7l-linux-gnueabihf -mcpu=cortex-a53",
    "rasp4b": "-mtriple=armv8l-linux-gnueabihf -mcpu=cortex-a72",
    "rasp4b64": "-mtriple=aarch64-linux-gnu -mcpu=cortex-a72",
    "rasp5": "-mtriple=aarch64-linux-gnu -mcpu=cortex-a76",
    "rk3399": "-mtriple=aarch64-linux-gnu",
    "ultra96": "-mtriple=aarch64-linux-gnu -mcpu=cortex-a53",
}
# Options that pick among TVM's own schedules and libraries, and so change nothing here.
_IDLE = {"device", "keys", "model", "libs", "link-params", "num-cores", "opt-level", "system-lib"}

_current: ContextVar["Target | None"] = ContextVar("target", default=None)


class Target:
    """`name` is the Stepwell target that the text comes to."""

    def __init__(self, target: "str | Target", host: object = None) -> None:
        self._text = str(target)
        try:
            self.name = _choose(self._text)
        except Error as error:
            raise Error(f'target "{self._text}": {error}') from None
        self._tokens: list[Token[Target | None]] = []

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
        return self._text


def create(target: str | Target) -> Target:
    return Target(target)


def arm_cpu(model: str = "unknown", options: str | Sequence[str] | None = None) -> Target:
    extra = options if isinstance(options, str) else " ".join(options or ())
    known = model in _BOARDS or "-mtriple" in extra or "-target" in extra
    require(known, f"unknown board {model!r}. Give a triple, or one of: {', '.join(_BOARDS)}.")
    return Target(f"llvm -device=arm_cpu -model={model} {_BOARDS.get(model, '')} {extra}".strip())


def _choose(text: str) -> str:
    kind, *words = text.split() or [""]
    parts = (word.lstrip("-").partition("=") for word in words)
    options = {option: value for option, _, value in parts}
    if kind == "c" or any(kind in table for table in _CPUS.values()):
        return kind
    require(kind == "llvm", 'Stepwell compiles for CPUs: use "llvm" or "c"')
    triple = options.pop("mtriple", options.pop("target", ""))
    cpu, features = options.pop("mcpu", ""), options.pop("mattr", "").split(",")
    require(options.pop("mfloat-abi", "hard") == "hard", "only hard floats are supported")
    unknown = sorted(options.keys() - _IDLE)
    require(not unknown, f"the option -{', -'.join(unknown)} is not supported")
    require(not any(f.startswith("-") for f in features), "features cannot be turned off")
    if not (triple or cpu or any(features)):
        return "host"
    architecture = _architecture(triple) if triple else host_architecture()
    if cpu == "native":
        require(architecture == host_architecture(), "-mcpu=native needs this machine's triple")
        return "host"
    tables = [_CPUS[architecture]]
    if not triple:
        tables += [table for other, table in _CPUS.items() if other != architecture]
    for table in tables:
        for name, cpus in table.items():
            if (cpu or "generic") in cpus.split():
                raised = [_FEATURES[f] for f in features if _FEATURES.get(f) in table]
                return max([name, *raised], key=list(table).index)
    known = ", ".join(" ".join(cpus for table in tables for cpus in table.values()).split())
    raise Error(f"unknown CPU {cpu!r}. Choose one that yours can stand in for: {known}.")


def _architecture(triple: str) -> str:
    machine = triple.partition("-")[0]
    if "linux" in triple and "android" not in triple:
        if machine in ("x86_64", "aarch64", "arm64"):
            return machine.replace("arm64", "aarch64")
        if machine.startswith(("armv7", "armv8")) or machine == "arm":
            require(triple.endswith("hf"), "32-bit ARM needs hard floats: a triple ending in hf")
            return "arm"
    raise Error('the triple must be for Linux on x86-64 or ARM. For other systems, use target "c".')
