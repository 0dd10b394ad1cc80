"""Einsum, as transposes, reshapes and matrix products."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass

from ...dialects.graph import Value, contractions, reductions
from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import Size, product, same
from .arranging import reshape, select, squeeze, transpose


@dataclass(frozen=True)
class Term:
    """A tensor with a label on each axis."""

    value: Value
    labels: Sequence[str]

    def arranged(self, *groups: Sequence[str]) -> Value:
        """One axis for each group of labels."""
        axes = [[self.labels.index(label) for label in group] for group in groups]
        moved = transpose(self.value, [axis for group in axes for axis in group])
        return reshape(moved, [product(self.value.shape[a] for a in group) for group in axes])

    def summed(self, kept: Set[str]) -> "Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        value = reductions.sum_(self.value, axes=axes) if axes else self.value
        return Term(value, [label for label in self.labels if label in kept])

    def diagonal(self) -> "Term":
        """With each label once."""
        term = self
        for label, count in Counter(self.labels).items():
            if count > 1:
                own = [axis for axis, other in enumerate(term.labels) if other == label]
                rest = [axis for axis in range(term.value.rank) if axis not in own]
                extent, *others = {int(term.value.shape[axis]) for axis in own}
                require(not others, f'the axes labelled "{label}" differ in length')
                moved = transpose(term.value, rest + own)
                flat = reshape(moved, [*moved.shape[: len(rest)], extent**count])
                step = sum(extent**power for power in range(count))
                labels = [*(term.labels[axis] for axis in rest), label]
                term = Term(select(flat, {-1: range(0, extent**count, step)}), labels)
        return term


def _labels(spelling: str, dots: int) -> list[str]:
    """The axes of an ellipsis are numbered from its end, so that they broadcast."""
    before, ellipsis, after = spelling.partition("...")
    numbered = map(str, range(dots, 0, -1)) if ellipsis else ()
    return [*before, *numbered, *after]


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[Term], list[str]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    spellings = left.split(",")
    valid = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", s) for s in [*spellings, right])
    misfit = f'"{equation}" does not fit operands of {[o.shape for o in operands]}'
    require(valid and len(spellings) == len(operands), misfit)
    dots = [o.rank - len(s.replace(".", "")) for s, o in zip(spellings, operands, strict=True)]
    terms = [Term(o, _labels(s, n)) for o, s, n in zip(operands, spellings, dots, strict=True)]
    require(all(len(term.labels) == term.value.rank for term in terms), misfit)
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    result = _labels(right, max(dots))
    known = {label for term in terms for label in term.labels}
    require(len(set(result)) == len(result) and known.issuperset(result), misfit)
    return terms, result


def _contract(a: Term, b: Term, kept: Set[str], extents: dict[str, Size]) -> Term:
    a, b = a.summed(kept | set(b.labels)), b.summed(kept | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in kept]
    depth = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    each = [[label] for label in batch]
    left, right = a.arranged(*each, rows, depth), b.arranged(*each, depth, columns)
    result = contractions.matmul(left, right) if depth else left * right
    labels = batch + rows + columns
    return Term(reshape(result, [extents[label] for label in labels]), labels)


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    terms, result = _parse(equation, operands)
    extents: dict[str, Size] = {}
    for i, term in enumerate(map(Term.diagonal, terms)):
        # An axis of one element is dropped, which is how it broadcasts.
        ones = [axis for axis, extent in enumerate(term.value.shape) if same(extent, 1)]
        labels = [label for axis, label in enumerate(term.labels) if axis not in ones]
        terms[i] = Term(squeeze(term.value, ones), labels)
        for label, extent in zip(labels, terms[i].value.shape, strict=True):
            agrees = extents.setdefault(label, extent) == extent
            demand(agrees, f'"{label}" labels axes of {extents[label]} and of {extent} elements')
    total = terms[0]
    for i, term in enumerate(terms[1:], 2):
        kept = set(result).union(*(later.labels for later in terms[i:]))
        total = _contract(total, term, kept, extents)
    ordered = total.summed(set(result)).arranged(*([x] for x in result if x in extents))
    return reshape(ordered, [extents.get(label, 1) for label in result])
