"""`tvm.runtime`, once `tvm.module`: compiled code, in memory or loaded from a library."""

import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ... import Model
from ... import load as load_library
from ...errors import require
from ...locks import IMPORTING
from ...runtime.files import scratch
from ...runtime.image import seal
from .contrib.graph_executor import GraphModule
from .names import lacking
from .nd import Device, NDArray, cpu, device
from .parameters import load_param_dict, save_param_dict

__all__ = [
    "Device", "Module", "NDArray", "cpu", "device", "load", "load_module", "load_param_dict",
    "save_param_dict",
]  # fmt: skip
__getattr__ = lacking(__name__)

_STAGES = {"ll": "llvm-ir", "llvm": "llvm-ir", "asm": "asm", "s": "asm"}


class Module:
    """A `stepwell.Model`, which is its `model`. `module["default"](device)` makes a runner."""

    def __init__(
        self, model: Model, type_key: str, graph: str | None = None, name: str | None = None
    ) -> None:
        self.model, self.type_key, self._graph, self._name = model, type_key, graph, name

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
        fcompile: None = None,
        *,
        workspace_dir: str | os.PathLike[str] | None = None,
        cc: str | None = None,
        options: Sequence[str] | None = None,
    ) -> None:
        """`.o` and `.c` are what they say, and any other suffix gets a shared library."""
        require(fcompile is None, "fcompile is not supported. Name a compiler with `cc=`.")
        path, is_c = Path(file_name), self.type_key == "c"
        if path.suffix in (".o", ".c") or (path.suffix == ".so" and not (is_c or cc or options)):
            self.model.export(path)
            return
        with IMPORTING:  # It needs xDSL, and loading a library does not.
            from ...backends import abi

        with abi.exporting(path, f"{path.stem}.so") as library:
            if is_c or cc or options:
                self._link(library, cc or "cc", options or ())
            else:
                self.model.export(library)

    def _link(self, library: Path, compiler: str, options: Sequence[str]) -> None:
        require(shutil.which(compiler), f"the C compiler {compiler} is not installed")
        code = library.with_suffix(".c" if self.type_key == "c" else ".o")
        self.model.export(code)
        flags = ["-std=c99", "-O3", "-ffp-contract=off", "-shared", "-fPIC", "-pthread"]
        if self.type_key != "c":  # It may be for ARM, whose kernels have pages of up to 64 KiB.
            flags.append("-Wl,-z,max-page-size=65536")
        command = [compiler, *flags, str(code), *options, "-lm", "-o", str(library)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        require(not done.returncode, f"{compiler} failed:\n{done.stderr}")
        seal(library)

    def __repr__(self) -> str:
        return f"Module({self.type_key}, {self.model!r})"


def load_module(path: str | os.PathLike[str], fmt: str = "") -> Any:
    """A library that `export_library` wrote. TVM's own libraries do not load."""
    return Module(load_library(path), "library")


load = load_module
