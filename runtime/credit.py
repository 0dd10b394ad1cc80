"""Which layer a kernel's time is credited to, and which strategies tell the most about it.

A source is spelled `name (Op)`, and a kernel's strategy `stage (strategy) + stage (strategy)`.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

# Kinds of op, by the words that their names have in any format.
_PRODUCTS = re.compile(
    "conv(?!ert)|gemm|matmul|dense|^linear$|fully_conn|attention|einsum|lstm|gru|rnn|^(add|b)?mm$",
    re.IGNORECASE,
)
_REDUCTIONS = re.compile(
    "pool|norm|softmax|reduce|mean|sum|arg_?m|top_?k|resize|sample|suppress", re.IGNORECASE
)
_MOVES = re.compile(
    "reshape|view|squeeze|flatten|expand|transpose|permute|identity|slice|split|cast|quantize",
    re.IGNORECASE,
)
# The stages that schedules add, to lay a tensor out as a layer reads it.
_COPY = re.compile(r"add halo|pack .*|copy output|.*\.copy")
_STAGE = re.compile(r"(.*?) \((.*?)\)(?: \+ |$)")
_PLAIN = "vector", "vector reduction", "plain"


@dataclass(frozen=True)
class Credit:
    name: str
    op: str


def name_and_op(source: str) -> tuple[str, str]:
    """A source that is not spelled as a node is both."""
    name, _, op = source.rpartition(" (")
    return (name, op[:-1]) if name and op.endswith(")") else (source, source)


def credited(kernel: str, sources: Sequence[str], strategy: str, has_products: bool) -> Credit:
    """The layer that does the work. `+2` follows it if two more that multiply are fused in."""
    own = re.sub("^kernel_|_[0-9a-f]{16}$", "", kernel)
    stages = [stage for stage, _ in _STAGE.findall(strategy)]
    is_copy = bool(stages) and all(map(_COPY.fullmatch, stages))
    # A layer's last reshape may be fused into the next kernel, which does none of its products.
    multiplies = is_copy or (has_products and any(map(_PRODUCTS.search, [own, *stages])))

    def weight(source: str) -> int:
        _, op = name_and_op(source)
        if _PRODUCTS.search(op):
            return 4 if multiplies else 1
        return 3 if _REDUCTIONS.search(op) else 0 if _MOVES.search(op) else 2

    if not sources:
        return Credit("layout copy", "copy") if is_copy else Credit(own, own)
    first = max(sources, key=weight)
    name, op = name_and_op(first)
    shown = name if op.lower() in name.lower() else first
    if is_copy:
        return Credit(f"{shown}: layout copy", "copy")
    peers = sum(weight(source) == 4 for source in sources) - 1
    return Credit(f"{shown} +{peers}" if peers > 0 else shown, op)


def strategies(spelled: Iterable[str]) -> list[str]:
    """Those of some kernels. A copy's and the plain ones, which say the least, come last."""
    stages = [pair for each in spelled for pair in _STAGE.findall(each)]
    stages.sort(key=lambda pair: (pair[1] in _PLAIN, bool(_COPY.fullmatch(pair[0]))))
    return list(dict.fromkeys(strategy for _, strategy in stages))


def other_strategies(spelled: Iterable[str], shown: Collection[str]) -> list[str]:
    """The kinds that are used and not shown. A kind is a strategy without its tile."""

    def kinds(names: Iterable[str]) -> dict[str, None]:
        return dict.fromkeys(re.sub(r" \d+(x\d+)+", "", name) for name in names)

    return [kind for kind in kinds(strategies(spelled)) if kind not in (*kinds(shown), *_PLAIN)]
