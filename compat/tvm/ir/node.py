"""What all of Relay's expressions share: their parts, the walks over them, and their text.

No walk here recurses along a graph, so a network may have any depth.
"""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any, ClassVar, Self

from ....errors import Error
from ....walks import depth_first
from .type import type_of

# What follows a call in its text, in place of its type.
Annotate = Callable[[Any], str]


class Expr:
    """It never changes, but for a variable that a layer gives its shape. It hashes by identity."""

    kind: ClassVar[str]  # As in `visit_call`.
    span: str = ""  # The user's line, or the node of the file, that it came from.

    @property
    def lowered(self) -> Any:
        """The builder's value, or a tuple of them. None while a type is unknown."""
        return vars(self).get("_lowered")

    @property
    def parts(self) -> tuple["Expr", ...]:
        """The expressions that it is made of."""
        return ()

    @property
    def binds(self) -> Sequence["Expr"]:
        """The variables that it gives a meaning."""
        return ()

    @property
    def label(self) -> Hashable:
        """What two of one kind must share, beside their parts, to mean the same."""
        return None

    def remade(self, parts: Sequence["Expr"]) -> "Expr":
        """A new one like it, of other parts."""
        return self

    def with_parts(self, parts: Sequence["Expr"]) -> "Expr":
        """Itself, if these are its own parts."""
        is_same = all(new is old for new, old in zip(parts, self.parts, strict=True))
        return self if is_same else self.remade(parts)

    @property
    def checked_type(self) -> Any:
        if self.lowered is None:
            raise untyped(self)
        return type_of(self.lowered)

    def same_as(self, other: object) -> bool:
        return self is other

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def spelled(self, listing: "Listing") -> str:
        raise NotImplementedError

    def astext(self, show_meta_data: bool = True, annotate: Annotate | None = None) -> str:
        return Listing(self, annotate).text()

    def __str__(self) -> str:
        return self.astext()

    def __repr__(self) -> str:
        return f"<relay {self.kind}>"


def post_order(
    root: Expr, seen: Container[Expr] = (), opens: Callable[[Expr], bool] = lambda expr: True
) -> list[Expr]:
    """Each node once, after its parts; short of those in `seen`, and the parts of unopened ones."""
    return depth_first([root], lambda expr: expr.parts if opens(expr) else (), seen)


def rewritten(
    root: Expr,
    rule: Callable[[Any], Expr | None] = lambda expr: None,
    known: Mapping[Any, Expr] | None = None,
) -> Any:
    """Rebuild from the leaves up. `rule` sees each node with its new parts, and may replace it.

    A node in `known` is replaced by what stands there, and is not looked into.
    """
    new = dict(known or {})
    for old in post_order(root, new):
        remade = old.with_parts([new[part] for part in old.parts])
        replacement = rule(remade)
        new[old] = remade if replacement is None else replacement
    return new[root]


def users_in(root: Expr) -> dict[Expr, list[Expr]]:
    """For each node, those that it is a part of, once for each use."""
    users: dict[Expr, list[Expr]] = {expr: [] for expr in post_order(root)}
    for expr in users:
        for part in expr.parts:
            users[part].append(expr)
    return users


def free_in(root: Expr) -> list[Any]:
    """The variables that nothing in it binds, in the order of their first use."""
    free: dict[Expr, dict[Expr, None]] = {}

    def within(scope: Expr) -> dict[Expr, None]:
        nodes = post_order(scope, opens=lambda expr: expr is scope or not expr.binds)
        own = set(scope.binds)
        used = [free.get(node, [node] if node.kind == "var" else []) for node in nodes]
        return {variable: None for each in used for variable in each if variable not in own}

    for scope in post_order(root):
        if scope.binds or scope is root:
            free[scope] = within(scope)
    return list(free[root])


def untyped(root: Expr) -> Error:
    """Why its type is unknown."""
    nodes: list[Any] = post_order(root)
    for variable in (each for each in nodes if each.kind == "var" and each.lowered is None):
        return Error(
            f'the shape of "{variable.name_hint}" is unknown. Give it to `var`, or for a weight '
            "give the layer its `channels` and `kernel_size`, or its `units`."
        )
    return Error(f"this {root.kind} has no type yet. `relay.transform.InferType()` gives it one.")


def _type_comment(expr: Expr) -> str:
    return "" if expr.lowered is None else f" /* ty={expr.checked_type} */"


class Listing:
    """An expression in Relay's text form, with a line for each op."""

    def __init__(self, root: Expr, annotate: Annotate | None = None) -> None:
        self._annotate = annotate or _type_comment
        self._root, self._names, self._counts = root, dict[Expr, str](), Counter[str]()

    def __getitem__(self, expr: Expr) -> str:
        return self._names[expr]

    def number(self, key: str) -> int:
        """How often this was asked before."""
        self._counts[key] += 1
        return self._counts[key] - 1

    def declared(self, variable: Any) -> str:
        if variable not in self._names:
            self._names[variable] = variable.spelled(self)
        type_ = variable.type_annotation
        return self[variable] + ("" if type_ is None else f": {type_}")

    def text(self) -> str:
        free = [] if self._root.kind == "var" else free_in(self._root)
        return "\n".join([*(f"free_var {self.declared(v)};" for v in free), self.lines(self._root)])

    def lines(self, root: Expr) -> str:
        lines: list[str] = []
        for expr in post_order(root, self._names, lambda expr: expr.kind not in _SCOPES):
            text = self._names[expr] = expr.spelled(self)
            if expr.kind == "call":
                text += self._annotate(expr)
            if expr is root:
                return "\n".join([*lines, text])
            if expr.parts:
                self._names[expr] = f"%{self.number('')}"
                lines.append(f"{self[expr]} = {text};")
        return self[root]

    def block(self, root: Expr) -> str:
        outer = dict(self._names)
        lines = self.lines(root).splitlines()
        self._names = outer
        return "\n".join(["{", *(f"  {line}" for line in lines), "}"])


_SCOPES = "function", "let", "if"
