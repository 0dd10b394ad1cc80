"""`graph.attention` for operands of which some may be missing."""

from ...errors import require
from ...runtime.extents import may, same
from .attention import FIRST_KEY_STEP, attention, unmasked_spans
from .movement import broadcast_to, reshape
from .quantisation import arrange
from .value import Value


def attended(
    query: Value,
    key: Value,
    value: Value,
    *,
    spans: Value | None = None,
    bias: Value | None = None,
    sinks: Value | None = None,
    **attributes: float | str,
) -> Value:
    """With no spans, a bias for each query gives them: a causal mask then skips its zeros too."""
    (batch, _, queries, _), keys = query.shape, key.shape[2]
    if bias is not None:
        require(bias.rank <= 4, f"a mask of the shape {bias.shape} has too many axes")
        bias = reshape(bias, shape=[*[1] * (4 - bias.rank), *bias.shape])
        if not (same(bias.shape[3], keys) or same(bias.shape[3], 1)):
            # Only a call tells whether it broadcasts. A copy is quicker to read for every head.
            bias = arrange(broadcast_to(bias, shape=[*bias.shape[:3], keys]), order=range(4))
        may_skip = may(bias.shape[2] > 1) and may(keys > FIRST_KEY_STEP)
        if spans is None and may_skip and same(bias.shape[3], keys):
            spans = broadcast_to(unmasked_spans(bias), shape=[batch, queries, 2])
    named = {"spans": spans, "bias": bias, "sinks": sinks}
    others = {name: operand for name, operand in named.items() if operand is not None}
    return attention(query, key, value, *others.values(), given=[*others], **attributes)
