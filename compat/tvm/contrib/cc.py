"""`tvm.contrib.cc`: linking with a C compiler, as `export_library`'s `fcompile`."""

import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from typing import Any

from ....errors import require
from ..names import lacking

__getattr__ = lacking(__name__)

File = str | os.PathLike[str]


def get_cc() -> str | None:
    """The compiler that `CC` names, or else the first usual one that is installed."""
    installed = filter(None, map(shutil.which, ("cc", "gcc", "clang")))
    return os.environ.get("CC") or next(installed, None)


def create_shared(
    output: File,
    objects: File | Sequence[File],
    options: Sequence[str] | None = None,
    cc: File | None = None,
    cwd: File | None = None,
) -> None:
    compiler = os.fspath(cc or get_cc() or "cc")
    require(shutil.which(compiler), f"the C compiler {compiler} is not installed")
    require(not isinstance(options, str), f"options must be a list, as in {[options]}")
    files = [objects] if isinstance(objects, str | os.PathLike) else objects
    command: list[File] = [compiler, "-shared", "-fPIC", "-o", output]
    for file in files:  # Scripts often name g++, which would read C as C++.
        command += ["-x", "c" if os.fspath(file).endswith(".c") else "none", file]
    command += ["-x", "none", *options] if options else []
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=cwd)
    require(not done.returncode, f"{compiler} failed:\n{done.stderr}")


def cross_compiler(
    compile_func: File | Callable[..., Any],
    options: Sequence[str] | None = None,
    output_format: str | None = None,
    get_target_triple: Any = None,
    add_files: Sequence[File] | None = None,
) -> Callable[..., None]:
    """An `fcompile`, from a compiler's name or another `fcompile`, that adds options and files."""
    require(not isinstance(options, str), f"options must be a list, as in {[options]}")
    own = list(options or ())

    def fcompile(output: File, objects: Sequence[File], options: Sequence[str] = ()) -> None:
        files, flags = [*objects, *(add_files or ())], [*(options or ()), *own]
        if callable(compile_func):
            compile_func(output, files, options=flags)
        else:
            create_shared(output, files, flags, compile_func)

    vars(fcompile).update(output_format=output_format or "so", get_target_triple=get_target_triple)
    return fcompile
