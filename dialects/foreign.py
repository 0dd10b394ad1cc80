"""A user's own C function, and how a call of it is carried down to the back ends."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute

from ..errors import require
from .element import dtype_of
from .plan import ExternOp
from .scalar import CallOp

# On the `llvm.func` that declares a C function: its name, its source and its operands' types;
# and, unless it is an intrinsic's, how each is passed.
_C_FUNCTION, _PASSING = "stepwell.c_function", "stepwell.passing"
# On an `llvm.func`: the intrinsics that it calls, which the target may not be able to select.
UNPROVEN = "stepwell.unproven"


@dataclass(frozen=True)
class CFunction:
    """A function's name, and the C text that defines it. Threads call it at once.

    An intrinsic's is `void name(T *sums, const A *a, const B *b, ...)`. It adds to `sums`, and has
    no other effect. Each operand is dense and row-major, in the shape that the intrinsic gives it.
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
    """A C function, with the element type of each argument.

    An intrinsic's takes pointers to the accumulator and to each operand. Any other has `pointers`,
    which say which arguments are, and its source declares its types.
    """

    function: CFunction
    dtypes: tuple[str, ...]
    pointers: tuple[bool, ...] | None = None

    @staticmethod
    def of(op: CallOp) -> "Callee | None":
        if op.source is None:
            return None
        dtypes = tuple(dtype_of(type_) for type_ in op.operand_types)
        return Callee(CFunction(op.callee.data, op.source.data), dtypes)

    @staticmethod
    def of_extern(op: ExternOp) -> "Callee":
        dtypes = tuple(dtype_of(value.type) for value, _ in op.passed())
        pointers = tuple(offset is not None for _, offset in op.passed())
        return Callee(CFunction(op.callee.data, op.source.data), dtypes, pointers)

    def symbol(self, features: Iterable[str] = ()) -> str:
        """What generated code calls. Builds for several CPUs may meet in one program."""
        digest = hashlib.sha256(repr((self, sorted(features))).encode()).hexdigest()
        return f"sw_{self.function.name}_{digest[:16]}"

    def attributes(self) -> dict[str, Attribute]:
        texts = self.function.name, self.function.source, *self.dtypes
        found: dict[str, Attribute] = {_C_FUNCTION: ArrayAttr(map(StringAttr, texts))}
        if self.pointers is not None:
            ways = ("pointer" if each else "value" for each in self.pointers)
            found[_PASSING] = ArrayAttr(map(StringAttr, ways))
        return found


def declared(module: ModuleOp) -> dict[str, Callee]:
    """The C functions that a module at the llvm stage calls, by symbol."""
    found = {}
    for op in module.ops:
        if isinstance(op, llvm.FuncOp) and _C_FUNCTION in op.attributes:
            name, source, *dtypes = _texts(op, _C_FUNCTION)
            ways = tuple(way == "pointer" for way in _texts(op, _PASSING))
            pointers = ways if _PASSING in op.attributes else None
            found[op.sym_name.data] = Callee(CFunction(name, source), tuple(dtypes), pointers)
    return found


def unproven(module: ModuleOp) -> set[str]:
    return {
        name for op in module.ops if isinstance(op, llvm.FuncOp) for name in _texts(op, UNPROVEN)
    }


def _texts(op: llvm.FuncOp, key: str) -> list[str]:
    listed = op.attributes.get(key)
    items = listed.data if isinstance(listed, ArrayAttr) else ()
    return [item.data for item in items if isinstance(item, StringAttr)]
