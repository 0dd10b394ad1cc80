"""`--plugin FILE`: a user's Python file, run so that it registers its ops and schedules."""

import importlib.util
import sys
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path

from xdsl.passes import ModulePass

from ..errors import Error, explain, require


def load(paths: Iterable[Path]) -> list[type[ModulePass]]:
    """Run these files, and give the passes that they define, in order."""
    return [found for path in dict.fromkeys(map(Path.resolve, paths)) for found in _load(path)]


def instances(paths: Iterable[Path]) -> list[ModulePass]:
    """Those passes, each with its default options."""
    passes = []
    for cls in load(paths):
        try:
            passes.append(cls())
        except Exception as error:
            raise Error(f"the plugin's pass {cls.name} cannot be made: {explain(error)}") from None
    return passes


def _load(path: Path) -> list[type[ModulePass]]:
    require(path.is_file(), f"cannot read the plugin {path}: there is no such file")
    name = f"stepwell_plugin_{path.stem}"
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    try:
        loader.exec_module(module)
    except Exception as error:
        said = explain(error)
        raise Error(said if said.startswith(f"{path}:") else f"{path}: {said}") from None
    classes = [value for value in vars(module).values() if isinstance(value, type)]
    own = [cls for cls in classes if cls.__module__ == name and hasattr(cls, "name")]
    return [cls for cls in own if issubclass(cls, ModulePass)]
