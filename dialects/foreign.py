"""A user's own C function, and how a call of it is carried down to the back ends."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr

from ..errors import require
from .element import dtype_of
from .scalar import CallOp

# On the `llvm.func` that declares a C function: its name, its source and its operands' types.
C_FUNCTION = "stepwell.c_function"
# On an `llvm.func`: the intrinsics that it calls, which the target may not be able to select.
UNPROVEN = "stepwell.unproven"


@dataclass(frozen=True)
class CFunction:
    """`void name(T *sums, const A *a, const B *b, ...)`, and the C text that defines it.

    It adds to `sums`, and has no other effect. Each operand is dense and row-major, in the shape
    that the intrinsic gives it. Threads call it at once.
    """

    name: str
    source: str

    def __post_init__(self) -> None:
        is_name = isinstance(self.name, str) and self.name.isidentifier() and self.name.isascii()
        require(is_name, f"{self.name!r} cannot name a C function")
        is_text = isinstance(self.source, str)
        require(is_text, f"the source of {self.name} must be C text. Read a file into a string.")


@dataclass(frozen=True)
class Callee:
    """A C function, with the element types of the accumulator and then of each operand."""

    function: CFunction
    dtypes: tuple[str, ...]

    @staticmethod
    def of(op: CallOp) -> "Callee | None":
        if op.source is None:
            return None
        dtypes = tuple(dtype_of(type_) for type_ in op.operand_types)
        return Callee(CFunction(op.callee.data, op.source.data), dtypes)

    def symbol(self, features: Iterable[str] = ()) -> str:
        """What generated code calls. Builds for several CPUs may meet in one program."""
        digest = hashlib.sha256(repr((self, sorted(features))).encode()).hexdigest()
        return f"sw_{self.function.name}_{digest[:16]}"

    def attribute(self) -> ArrayAttr[StringAttr]:
        return ArrayAttr(map(StringAttr, (self.function.name, self.function.source, *self.dtypes)))


def declared(module: ModuleOp) -> dict[str, Callee]:
    """The C functions that a module at the llvm stage calls, by symbol."""
    found = {}
    for op in module.ops:
        if isinstance(op, llvm.FuncOp) and C_FUNCTION in op.attributes:
            name, source, *dtypes = _texts(op, C_FUNCTION)
            found[op.sym_name.data] = Callee(CFunction(name, source), tuple(dtypes))
    return found


def unproven(module: ModuleOp) -> set[str]:
    return {
        name for op in module.ops if isinstance(op, llvm.FuncOp) for name in _texts(op, UNPROVEN)
    }


def _texts(op: llvm.FuncOp, key: str) -> list[str]:
    listed = op.attributes.get(key)
    items = listed.data if isinstance(listed, ArrayAttr) else ()
    return [item.data for item in items if isinstance(item, StringAttr)]
