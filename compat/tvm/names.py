"""What happens to a name that a module of this package does not define itself."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from ...errors import Error

_PACKAGE = __name__.rpartition(".")[0]
_TUNING = "Schedules need no tuning here. To search further, use `stepwell.tune` (docs/tuning.md)."
_OWN_OP = "Define an op by its formula, with `stepwell.extend.op` (docs/extending.md)."
_OWN_KERNEL = (
    "To run your own code in a model, use `stepwell.extend.intrinsic` (docs/extending.md)."
)
_DEVICE = '`stepwell.compile(model, on="host")` runs on a device, through ssh (docs/devices.md).'
_CPUS = 'Stepwell runs on CPUs: use `tvm.cpu()` and the target "llvm".'
_ONNX = "Export the model to ONNX, and use `relay.frontend.from_onnx`."
_LOOPS = "Use `te` and its schedules, or write loops with `stepwell.extend` (docs/extending.md)."
_FLOW = "Use `relay.If`, or `stepwell.while_loop` and `stepwell.scan` (docs/control-flow.md)."
# What to use here, by the start of TVM's names. The longest that fits is taken.
_INSTEAD = {
    "autotvm auto_scheduler meta_schedule": _TUNING,
    "topi": f"Use the op of that name in `relay`, or `te.compute`. {_OWN_OP}",
    "rpc": _DEVICE,
    "cuda gpu rocm opencl metal vulkan target.cuda te.thread_axis": _CPUS,
    "script tir te.create_prim_func te.extern te.hybrid": _LOOPS,
    "te.scan": "Define an op with `stepwell.te.scan` (docs/extending.md).",
    "relax": "Use `relay`, or give the model to `stepwell.compile`.",
    "micro": '`model.export("net.c")` writes one C file (docs/deploy.md).',
    "driver.tvmc": "Use the `stepwell` command (docs/cli.md).",
    "contrib.debugger": "`library.model.profile(feeds)` times each layer (docs/reports.md).",
    "relay": f"Build it from other ops. {_OWN_OP}",
    "relay.op.contrib relay.transform.AnnotateTarget relay.transform.PartitionGraph": _OWN_KERNEL,
    "relay.backend.te_compiler relay.backend.compile_engine": "Leave it out: no cache goes stale.",
    "contrib.ndk": 'Android is not served. The target "c" gives C source for its compiler.',
    "contrib.tar": "Leave it out: `export_library` writes a shared library under any name.",
    "relay.quantize": "`stepwell.quantize` makes a model int8 (docs/quantize.md).",
    "relay.qnn": "Use `qnn.dequantize`, the op on floats, and `qnn.quantize`.",
    "relay.qnn.transform": "Leave the pass out: a build lowers the `qnn` ops itself.",
    "relay.frontend": _ONNX,
    "relay.testing": "Build the network from `relay.nn`, and give it to `create_workload`.",
    "relay.transform": "Write the pass with `function_pass`, and `rewrite` or an `ExprMutator`.",
    "relay.analysis": "Walk the expression with `post_order_visit` or an `ExprVisitor`.",
    "relay.loops relay.Match relay.Ref relay.prelude": _FLOW,
    "relay.ScopeBuilder": "Use `relay.Let` and `relay.If`.",
    "relay.FunctionWithFields": "Use `relay.Function(params, body, attrs=function.attrs)`.",
    "relay.op.op_attrs": "Tell calls apart by `call.op.name`.",
    "relay.data_dep_optimization": "Put `nn.sparse_dense` in with an `ExprMutator`.",
    "ir.save_json ir.load_json parser relay.fromtext relay.parse": "Keep a module with `pickle`.",
}


class Unsupported(Error, AttributeError):
    """A name of TVM's that is missing here. `hasattr` takes it for a no."""


class NotImportable(Error, ImportError):
    """The same, in an `import` statement, which would hide an `AttributeError`'s text."""


def unsupported(name: str, instead: str | None = None) -> Unsupported:
    """`name` is TVM's, in full."""
    fitting = {
        start: advice
        for starts, advice in _INSTEAD.items()
        for start in starts.split()
        if name.startswith(f"tvm.{start}")
    }
    instead = instead or (fitting[max(fitting, key=len)] if fitting else "")
    said = f"{name} is not supported by Stepwell's TVM layer. {instead}".strip()
    return Unsupported(f"{said} docs/from-tvm.md lists what works.")


def lacking(
    module: str,
    aliases: Mapping[str, str] | None = None,
    members: Callable[[str], Any] = lambda name: None,
) -> Callable[[str], Any]:
    """A module's `__getattr__`: a submodule, an alias, one of `members`, or else an error.

    An alias is `module` or `module:name`, where the module is named from the top of this package.
    """

    def look_up(name: str) -> Any:
        if name == "__path__":  # So that `from module import name` comes to `_Finder`.
            return []
        if name.isidentifier() and not name.startswith("_"):
            if aliases and name in aliases:
                home, _, member = aliases[name].partition(":")
                found = import_module(f"{_PACKAGE}.{home}")
                return getattr(found, member) if member else found
            if PathFinder.find_spec(name, sys.modules[module].__path__):
                return import_module(f"{module}.{name}")
            if (found := members(name)) is not None:
                return found
        raise unsupported(f"tvm{module.removeprefix(_PACKAGE)}.{name}")

    return look_up


@dataclass
class _Alias(Loader):
    module: ModuleType

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = self.module


class _Finder(MetaPathFinder):
    """Asked last, so that `import` finds an alias of a module, or says what is missing."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parent, _, name = fullname.rpartition(".")
        if not fullname.startswith(f"{_PACKAGE}.") or name.startswith("_"):
            return None
        try:
            found = getattr(sys.modules[parent], name)
        except Unsupported as error:
            raise NotImportable(str(error)) from None
        return ModuleSpec(fullname, _Alias(found)) if isinstance(found, ModuleType) else None


sys.meta_path.append(_Finder())
