"""A procedure as text for people, in the manner of Python."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ...dialects.index import Atom, Division, Index, Scaled
from ...dialects.te import expression as e
from ...dialects.te.schedule import Mark
from ...dialects.te.stage import Tensor
from ...dialects.te.traversal import outside_reductions, walk
from ...runtime.extents import Size
from .statements import Allocate, Call, For, Guard, Statement, Store, Window

_RANGES = {Mark.SERIAL: "range", Mark.VECTOR: "vectorized"}
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_INFIX |= {"shl": "<<", "shr": ">>", "eq": "==", "ne": "!=", "lt": "<", "le": "<="}


def type_text(shape: Sequence[Size], dtype: str) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"


def _grouped(product: str) -> str:
    return f"({product})" if " + " in product and "(" not in product else product


class Text:
    def __init__(self, names: Mapping[Tensor, str]) -> None:
        self._names = dict(names)
        self._shared: dict[e.Expr, str] = {}

    def lines(self, body: Sequence[Statement], depth: int) -> Iterator[str]:
        for each in body:
            for line in (*self._name_shared(each), self._line(each)):
                yield "    " * depth + line
            yield from self.lines(each.body, depth + 1)

    def _name_shared(self, statement: Statement) -> Iterator[str]:
        """A line for each result that it uses twice, or its text could double at every step."""
        self._shared.clear()
        nodes = walk(statement.reads, outside_reductions)
        uses = Counter(part for node in nodes for part in outside_reductions(node))
        for node in nodes:
            if isinstance(node, e.Apply) and uses[node] > 1:
                name = f"_{len(self._shared)}"
                yield f"{name} = {self._value(node)}"
                self._shared[node] = name

    def _line(self, statement: Statement) -> str:
        match statement:
            case For(variable=variable, mark=mark):
                return f"for {variable} in {_RANGES.get(Mark(mark), mark)}({variable.extent}):"
            case Guard(conditions=conditions):
                return f"if {' and '.join(map(self._holds, conditions))}:"
            case Allocate(name=name, tensor=tensor, region=region):
                self._names[tensor] = name
                starts, extents = [s.start for s in region], [s.extent for s in region]
                is_moved = any(start != Index.of(0) for start in starts)
                origin = f", at=[{', '.join(map(self._index, starts))}]" if is_moved else ""
                return f"{name} = allocate({type_text(extents, tensor.dtype)}{origin})"
            case Store(tensors=tensors, indices=indices, values=values):
                places = ", ".join(self._element(tensor, indices) for tensor in tensors)
                return f"{places} = {', '.join(map(self._value, values))}"
        assert isinstance(statement, Call)
        return f"{statement.function.name}({', '.join(map(self._argument, statement.arguments))})"

    def _argument(self, given: Window | e.Expr) -> str:
        if isinstance(given, e.Expr):
            return self._value(given)
        moved = "" if Index.of(given.offset) == Index.of(0) else f" + {given.offset}"
        return f"&{self._element(given.tensor, given.corners[0])}{moved}"

    def _element(self, tensor: Tensor, indices: Sequence[Index]) -> str:
        return f"{self._names[tensor]}[{', '.join(map(self._index, indices))}]"

    def _holds(self, index: Index) -> str:
        """`n - 1 - i >= 0` as `i < n`."""
        below = Index(tuple(term for term in index.terms if term[1] < 0), 0)
        if not below.terms:
            return f"{self._index(index - index.constant)} >= {-index.constant}"
        return f"{self._index(-below)} < {self._index(index - below + 1)}"

    def _index(self, index: Index) -> str:
        parts = [self._atom(a) + (f" * {f}" if f != 1 else "") for a, f in index.terms]
        parts += [str(index.constant)] if index.constant or not parts else []
        return " + ".join(parts).replace("+ -", "- ")

    def _atom(self, atom: Atom) -> str:
        match atom:
            case Division(dividend=dividend, divisor=divisor):
                inner = self._index(dividend) if dividend.atom else f"({self._index(dividend)})"
                return f"({inner} {'%' if atom.is_remainder else '//'} {divisor})"
            case Scaled():
                return f"{self._atom(atom.atom)} * {_grouped(str(atom.stride))}"
            case e.Computed():
                return self._value(atom.value, is_inner=True)
        return _grouped(str(atom))

    def _value(self, node: e.Expr, is_inner: bool = False) -> str:
        if node in self._shared:
            return self._shared[node]
        match node:
            case e.Const():
                return str(node.value)
            case e.Load():
                return self._element(node.tensor, node.indices)
            case e.Apply(name=name) if name not in _INFIX:
                function = node.dtype if name == "cast" else name
                return f"{function}({', '.join(map(self._value, node.operands))})"
            case e.Reduced(reduction=fold):
                axes = ", ".join(f"{axis} < {axis.extent}" for axis in fold.axes)
                steps = fold.inits[node.position], fold.updates[node.position]
                return f"fold({axes}; {'; '.join(map(self._value, steps))})"
            case e.Apply():
                text = f" {_INFIX[node.name]} ".join(self._value(x, True) for x in node.operands)
            case e.Holds():
                text = self._holds(node.index)
            case e.IndexValue():
                text = self._index(node.index)
            case _:
                return "accumulator"
        return f"({text})" if is_inner and " " in text else text
