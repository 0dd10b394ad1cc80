"""`tvm.tir.ir_builder`, as far as an intrinsic's body needs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ....errors import require
from ..names import lacking, unsupported
from .buffer import Extern, VectorStore
from .expr import PrimExpr, Var, convert

__getattr__ = lacking(__name__)


@dataclass(eq=False)
class Block:
    statements: list[Any] = field(default_factory=list)

    def add(self, statement: Any) -> None:
        is_one = isinstance(statement, Extern | VectorStore | Block)
        require(is_one, f"a statement is a `call_extern` or a `vstore`, not {statement!r}")
        self.statements.append(statement)


@dataclass(eq=False, kw_only=True)
class ForRange(Block):
    variable: Var
    begin: PrimExpr
    end: PrimExpr


class IRBuilder:
    def __init__(self) -> None:
        self._open = [Block()]

    def emit(self, stmt: Any) -> None:
        self._open[-1].add(stmt)

    @contextmanager
    def for_range(
        self, begin: Any, end: Any, name: str = "i", dtype: str = "int32", kind: str = "serial"
    ) -> Iterator[Var]:
        """Its steps run in order, whatever its `kind`."""
        loop = ForRange(variable=Var(name, dtype), begin=convert(begin), end=convert(end))
        self.emit(loop)
        self._open.append(loop)
        yield loop.variable
        self._open.pop()

    def get(self) -> Block:
        return self._open[0]

    def __getattr__(self, name: str) -> Any:
        raise unsupported(f"tvm.tir.ir_builder.IRBuilder.{name}")


create = IRBuilder
