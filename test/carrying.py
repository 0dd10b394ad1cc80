"""Models with carried values, for the tests of streams."""

import numpy as np

import stepwell as sw
from checking import random
from onnx_models import parse
from stepwell import extend, te

HEADS, GROUPS, HEAD = 4, 2, 24
PAST = {"present.*": "past.*"}


def decoder():
    """One layer of grouped attention, as PyTorch exports it."""
    shapes = {
        "split": [0, 0, -1, HEAD],
        "spread": [1, 1, HEADS // GROUPS, 1, 1],
        "heads": [0, HEADS, -1, HEAD],
        "two": [2],
    }
    projections = "\n".join(
        f"{n}0 = MatMul(x, w{n})\n {n}1 = Reshape({n}0, split)\n"
        f"{n} = Transpose<perm = [0, 2, 1, 3]>({n}1)"
        for n in "qkv"
    )
    pasts = "\n".join(
        f'"present.{n}" = Concat<axis = 2>("past.{n}", {n})\n'
        f'{n}2 = Unsqueeze("present.{n}", two)\n'
        f"{n}3 = Expand({n}2, spread)\n {n}4 = Reshape({n}3, heads)"
        for n in "kv"
    )
    past, present = (f"float[batch, {GROUPS}, {length}, {HEAD}]" for length in ("past", "total"))
    return parse(
        f"""g (float[batch, length, 8] x, {past} "past.k", {past} "past.v")
            => (float[batch, {HEADS}, length, {HEAD}] y,
                {present} "present.k", {present} "present.v")
        {{
            {projections}
            {pasts}
            kt = Transpose<perm = [0, 1, 3, 2]>(k4)
            scores = MatMul(q, kt)
            p = Softmax(scores)
            y = MatMul(p, v4)
        }}""",
        wq=random((8, HEADS * HEAD), seed=1) / 4,
        wk=random((8, GROUPS * HEAD), seed=2) / 4,
        wv=random((8, GROUPS * HEAD), seed=3),
        **{name: np.int64(shape) for name, shape in shapes.items()},
    )


def empty_past(batch=1):
    return {f"past.{n}": np.zeros((batch, GROUPS, 0, HEAD), np.float32) for n in "kv"}


def accumulator(rows="2"):
    """`next = state + table[index]`, and `y = -state`."""
    return parse(
        f"g (int64 index, float[{rows}, 3] state) => (float[{rows}, 3] y, float[{rows}, 3] next)"
        "{ row = Gather(table, index)\n next = Add(state, row)\n y = Neg(state) }",
        table=TABLE,
    )


TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)


@extend.op
def overwrite_from(past, new, starts, *, grows: bool = True):
    """Each sequence of the batch keeps `starts` positions of its past. The rest is padding."""
    batch, heads, length, head = past.shape

    def element(b, h, t, d):
        start = te.as_index(starts[b], length + 1)
        return te.select(t >= start, new.padded([b, h, t - start, d]), past.padded([b, h, t, d]))

    return te.compute([batch, heads, length + grows * new.shape[2], head], element)


def rewinding(**options):
    """It overwrites a past of 1x1xpx2 from `starts`, and only then finds whether `row` is there."""
    past, new = sw.var("past", (1, 1, "p", 2)), sw.var("new", (1, 1, 1, 2))
    present = overwrite_from(past, new, sw.var("starts", (1,), "int32"), grows=False)
    y = sw.take(present, sw.var("row", (1,), "int32"), axis=2, mode="fast")
    model = sw.compile({"all": present, "y": y}, carry={"all": "past"}, **options)
    assert len(stores(model)) == 1
    return model


def overwritten(past, new, starts):
    result = np.zeros((*past.shape[:2], past.shape[2] + new.shape[2], past.shape[3]), past.dtype)
    for b, start in enumerate(starts):
        result[b, :, :start] = past[b, :, :start]
        result[b, :, start : start + new.shape[2]] = new[b]
    return result


def stores(model):
    """The lines of the plan for outputs that share their memory with an input."""
    return [line for line in model.ir("kernels").splitlines() if "store = " in line]
