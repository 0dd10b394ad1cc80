"""`tvm.runtime`, once `tvm.module`: compiled code, in memory or loaded from a library."""

import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ... import Model
from ... import load as load_library
from ...errors import Error, require
from ...locks import IMPORTING
from ...runtime.files import scratch, staged
from ...runtime.image import seal
from ...targets.systems import LINUX, System
from .contrib.cc import create_shared
from .contrib.graph_executor import GraphModule
from .function import METADATA_KEY, Function
from .names import lacking, unsupported
from .nd import Device, NDArray, cpu, device
from .parameters import load_param_dict, save_param_dict
from .timing import BenchmarkResult, timed

__all__ = [
    "Device", "Module", "NDArray", "cpu", "device", "load", "load_module", "load_param_dict",
    "save_param_dict",
]  # fmt: skip
_ALIASES = {"container": "vm", "ndarray": "nd", "vm": "vm"}
_ALIASES |= {"const": "tir.expr:const", "convert": "ir.container:boxed"}
_ALIASES |= {"enabled": "testing:device_enabled"}
__getattr__ = lacking(__name__, _ALIASES)

_STAGES = {"ll": "llvm-ir", "llvm": "llvm-ir", "asm": "asm", "s": "asm"}


class Module:
    """A `stepwell.Model`, which is its `model`. `module["default"](device)` makes a runner."""

    def __init__(
        self,
        model: Model,
        type_key: str,
        graph: str | None = None,
        name: str | None = None,
        system: System = LINUX,
    ) -> None:
        self.model, self.type_key, self._graph, self._name = model, type_key, graph, name
        self._system = system

    def __getitem__(self, name: str) -> Callable[..., GraphModule]:
        require(self._name in (None, name), f'the module is named "{self._name}", not "{name}"')
        return lambda *devices: GraphModule(self, self._graph)

    def get_source(self, fmt: str = "") -> str:
        if self.type_key == "c" and fmt in ("", "c"):
            with scratch() as folder:
                self.model.export(Path(folder, "model.c"))
                return Path(folder, "model.c").read_text(encoding="utf-8")
        known = self.type_key != "c" and (fmt or "ll") in _STAGES
        require(known, f'there is no {fmt!r} source: target "c" has "c", and others "ll" and "asm"')
        return self.model.ir(_STAGES[fmt or "ll"])

    def export_library(
        self,
        file_name: str | os.PathLike[str],
        fcompile: Callable[..., Any] | None = None,
        *,
        workspace_dir: str | os.PathLike[str] | None = None,
        cc: str | None = None,
        options: Sequence[str] | None = None,
    ) -> None:
        """`.o` and `.c` are what they say, and any other suffix gets a shared library.

        `fcompile(library, files, options=...)` links it, as `contrib.cc.create_shared` does.
        """
        is_function = not fcompile or callable(fcompile)
        require(is_function, "fcompile must be a function, as `cc.cross_compiler` gives")
        require(not isinstance(options, str), f"options must be a list, as in {[options]}")
        path, suffix = Path(file_name), self._system.library_suffix
        needs_compiler = self.type_key == "c" or fcompile or cc or options
        if path.suffix in (".o", ".c") or (path.suffix == suffix and not needs_compiler):
            self._export(path)
            return
        with IMPORTING:  # It needs xDSL, and loading a library does not.
            from ...backends import abi

        with abi.exporting(path, path.stem + suffix) as library:
            if needs_compiler:
                self._link(library, fcompile or create_shared, cc, options or ())
            else:
                self._export(library)

    def _export(self, path: Path) -> None:
        self.model.export(path, system=self._system.name)

    def _link(
        self, library: Path, fcompile: Callable[..., Any], cc: str | None, options: Sequence[str]
    ) -> None:
        code = library.with_suffix(".c" if self.type_key == "c" else ".o")
        self._export(code)
        if self.type_key == "c":
            flags = ["-std=c99", "-O3", "-ffp-contract=off"]
        elif self._system.object_format == "elf":  # ARM's kernels have pages of up to 64 KiB.
            flags = ["-Wl,-z,max-page-size=65536"]
        else:
            flags = [flag.format(name=library.name) for flag in self._system.library_flags]
        named: dict[str, Any] = {"options": [*flags, "-pthread", *options, "-lm"]}
        if cc:
            named["cc"] = cc
        try:
            inspect.signature(fcompile).bind(library, [code], **named)
        except TypeError as error:
            wanted = ", ".join(["output", "files", *named])
            raise Error(f"fcompile must take ({wanted}): {error}") from None
        fcompile(str(library), [str(code)], **named)
        require(library.exists(), "fcompile wrote no library at the path that it was given")
        seal(library)

    def __getattr__(self, name: str) -> Any:
        advice = "`export_library` and `get_source` give its code, and `model` is Stepwell's own."
        raise unsupported(f"tvm.runtime.Module.{name}", advice)

    def __repr__(self) -> str:
        return f"Module({self.type_key}, {self.model!r})"


class FunctionModule(Module):
    """What `tvm.build` gives. Calling it calls its one function."""

    def __init__(self, function: Function, type_key: str, system: System = LINUX) -> None:
        super().__init__(function.model, type_key, system=system)
        self.entry_func, self.entry_name = function, function.name

    def __call__(self, *arguments: Any) -> None:
        self.entry_func(*arguments)

    def __getitem__(self, name: str) -> Any:
        own = self.entry_name
        require(name in (own, "__tvm_main__"), f'the function is named "{own}", not "{name}"')
        return self.entry_func

    def get_function(self, name: str, query_imports: bool = False) -> Any:
        return self[name]

    def save(self, file_name: str | os.PathLike[str], fmt: str = "") -> None:
        """An object file, for `contrib.cc.create_shared`, or else the source of that suffix."""
        path = Path(file_name)
        kind = fmt or path.suffix.removeprefix(".")
        if kind in ("o", "c"):
            require(path.suffix == f".{kind}", f'{path}: the name must end in ".{kind}"')
            self._export(path)
        else:
            with staged(path) as (draft,):
                draft.write_text(self.get_source(kind), encoding="utf-8", newline="\n")

    def time_evaluator(
        self, func_name: str, dev: Device, *counts: Any, **options: Any
    ) -> Callable[..., BenchmarkResult]:
        function = self[func_name]
        return lambda *arguments: timed(function.bound(*arguments), *counts, **options)


def threads_asked() -> int | None:
    """By the variable that TVM's scripts set. 0 means every core."""
    text = os.environ.get("TVM_NUM_THREADS", "").strip() or "0"
    require(text.isdecimal(), f"TVM_NUM_THREADS must be a whole number, not {text!r}")
    return int(text) or None


def load_module(path: str | os.PathLike[str], fmt: str = "") -> Any:
    """A library that `export_library` wrote. TVM's own libraries do not load."""
    model: Any = load_library(path, threads=threads_asked())
    if METADATA_KEY in model.metadata:
        return FunctionModule(Function(model, model.metadata[METADATA_KEY]), "library")
    return Module(model, "library")


load = load_module
