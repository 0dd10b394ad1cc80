"""Exported programs against eager PyTorch. Tracing is slow, so each program holds many ops."""

import io
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export

import stepwell as sw
from checking import assert_same
from stepwell.driver import sources

torch.manual_seed(0)
X, Y, IMAGE = torch.randn(3, 4, 5), torch.randn(4, 1), torch.randn(2, 4, 7, 6)
INTS = torch.randint(-9, 10, (3, 4, 5), dtype=torch.int32)
PLACES = torch.tensor([[2, 0], [1, 1]])


class Calling(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return torch.utils._pytree.tree_leaves(self.function(*self.layers, *inputs))


def saved(program):
    torch.export.save(program, file := io.BytesIO())
    return file.getvalue()


def eager(net, inputs):
    with torch.no_grad():
        results = net(*(x.clone() if isinstance(x, torch.Tensor) else x for x in inputs))
    return [(y.float() if y.dtype == torch.bfloat16 else y).numpy() for y in results]


def check(net, inputs, *others, open_axes=None, compiles=False, tolerance=2e-5):
    """By way of a file, whose replay ends in what an `ExportedProgram` goes through."""
    shapes = open_axes and (tuple(dict.fromkeys(axes, Dim.AUTO) for axes in open_axes),)
    source = sources.read(saved(export(net.eval(), inputs, dynamic_shapes=shapes)))
    model = sw.compile(source, specialize=False) if compiles else None
    for given in inputs, *others:
        feeds = dict(zip((spec.name for spec in source.inputs), given, strict=True))
        got = model.run(feeds) if model else sw.evaluate(source, feeds)
        assert_same(got, eager(net, given), tolerance, tolerance)


def elementwise(x, y, n):
    unary = (
        "abs neg sign ceil floor round trunc exp expm1 exp2 sin cos tan atan sinh cosh tanh asinh"
    )
    yield [getattr(torch, name)(x) for name in f"{unary} erf erfc sigmoid relu reciprocal".split()]
    yield [getattr(x.abs(), name)() for name in ["log", "log2", "log10", "log1p", "sqrt", "rsqrt"]]
    activations = "silu mish hardswish hardsigmoid hardtanh relu6 selu celu softsign logsigmoid"
    yield [getattr(F, name)(x * 3) for name in activations.split()]
    yield F.gelu(x), F.gelu(x, approximate="tanh"), F.softplus(x, 2, 1.5), F.leaky_relu(x, 0.2)
    yield x.add(y, alpha=2), 1 - x, x / y, x % y, x.fmod(0.7), x // y, x.atan2(y), x.maximum(y)
    yield (
        x**2,
        x.abs() ** -0.5,
        2**x,
        x.abs() ** y,
        x.clamp(-0.5),
        x.clamp(y, y + 1),
        x.round(decimals=1),
    )
    yield (
        n / 2,
        n // 4,
        n % 4,
        n.div(4, rounding_mode="trunc"),
        n * 0.5,
        n + x,
        n**2,
        n.sqrt().isnan(),
    )
    yield n & 6, n | 1, n ^ n.abs(), ~n, n << 2, n >> 1, n + torch.tensor(1), (n > 0) + (x > 0)
    yield n < 2.5, n == x.round(), x >= y, n.logical_and(x), (x > 0).logical_not(), (1 / n).isinf()
    yield torch.where(x > 0, n, 0.5), x.masked_fill(n > 0, -torch.inf), (x * 300).to(torch.uint8)
    tenths, endless = n * 0.1, x / (n > 0)
    yield n // 0.1, n.div(tenths, rounding_mode="floor"), x // endless, endless // 2
    yield tenths.sqrt().fmax(x), x.fmin(tenths.sqrt()), (x * 1e30).hypot(tenths), endless.hypot(y)
    yield x.double(), x.bool(), x.half().float(), x.bfloat16().float(), x.lerp(y, 0.3)


def reductions(x, y, n):
    yield (
        x.sum(),
        n.sum(1),
        (n > 0).sum((0, 2), keepdim=True),
        x.mean(-1),
        x.prod(1),
        x.amax((0, 1)),
    )
    yield x.max(), *x.min(1, keepdim=True), x.argmax(), x.argmin(2), (n > 7).any(1), n.all()
    yield (
        x.var(1),
        x.std(correction=0),
        *torch.var_mean(x, 2),
        x.norm(),
        x.norm(1, 1),
        x.logsumexp(1),
    )
    yield x.cumsum(1), n.cumsum(0), x.cumprod(2), x.softmax(1), x.log_softmax(-1), F.normalize(x)
    yield *x.topk(2, 1), *x.sort(descending=True), n.argsort(stable=True), torch.cdist(x, x[:, :2])
    yield (
        torch.bucketize(n, torch.tensor([-3, 0, 4]), right=True),
        torch.searchsorted(x.sort()[0], x),
        torch.searchsorted(torch.tensor([0.1, 0.7]), 0.7),
    )


def shaping(x, y, n):
    yield (
        x.reshape(-1, 6),
        x.permute(2, 0, 1).flatten(1),
        y.expand(2, -1, 3),
        y.squeeze(),
        x[:, None],
    )
    yield (
        x[1],
        x[:, -1],
        x[..., 1:9:2],
        *x.chunk(2, 2),
        *x.unbind(),
        x.flip(0, 2),
        x.repeat(2, 1, 1, 2),
    )
    yield torch.cat([x, n, x.new_zeros(0)], 1), torch.stack([x, -x], 2), x.roll((1, -7), (0, 2))
    yield x.tril(1), x.triu(), x.diagonal(1, 2, 1), x.unfold(2, 3, 2), x.repeat_interleave(2, 1)
    yield (x + 0).as_strided((2, 3), (7, 2), 1), (x.mT + 0).as_strided((4,), (3,))
    yield (
        F.pad(x, (1, -2, 0, 1), value=2),
        F.pad(x, (2, 1), "reflect"),
        F.pad(x, (1, 3), "replicate"),
    )
    yield (
        F.pad(x, (1, 1), "circular"),
        torch.arange(1, 3, 0.3),
        torch.linspace(0, 1, 5),
        torch.eye(3),
    )
    yield torch.full_like(n, 3), torch.ones(2, 3), F.one_hot(n.abs().long(), 10)
    changed = x.clone()
    changed[1], changed[:, 1:3, ::2], changed[0, 0, -1] = 0.5, y[0], n[0, 0, 0]
    changed[2].mul_(3)
    yield changed


def indexing(x, y, n):
    rows, mask = PLACES + n[0, 0, 0] * 0, n > 0
    yield (
        x[rows],
        x[:, rows - 2],
        x[rows, :, rows[0]],
        x[:, rows, rows.mT],
        x.index_select(2, rows[0]),
    )
    yield x[0].gather(1, rows), x[0].scatter(1, rows[:1], x[1]), x[0].scatter_add(0, rows, x[2])
    for how in "amax", "prod", "mean":
        yield [x[0].scatter_reduce(0, rows, x[1], how, include_self=own) for own in (False, True)]
    yield x.index_add(1, rows[1], x[:, :2], alpha=2), x.index_put((rows[1], rows[0]), y[0], True)
    yield F.embedding(rows, x[0]), x[mask], x[:, mask[0]], n.nonzero(), x.masked_select(mask[0])
    changed = x.masked_scatter(mask, -x)
    changed[mask[:, :, 0]], changed[:, rows[0]] = 7, y[:2]
    yield changed


@pytest.mark.parametrize("ops", [elementwise, reductions, shaping, indexing])
def test_ops(ops):
    check(Calling(lambda *inputs: [*ops(*inputs)]), (X, Y, INTS))


def applied(*arguments):
    *layers, x = arguments
    return [layer(x) for layer in layers]


def test_layers_on_images():
    layers = [
        nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), 2, 2),
        nn.Conv2d(4, 2, 2, padding="same", bias=False),
        nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, 2),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 2, 3), nn.MaxPool1d(2), nn.AdaptiveAvgPool1d(3)),
        nn.Conv3d(2, 3, 2),
        *(nn.BatchNorm2d(4), nn.InstanceNorm2d(4, affine=True), nn.GroupNorm(2, 4)),
        *(
            nn.LayerNorm([7, 6]),
            nn.RMSNorm(6),
            nn.LocalResponseNorm(3),
            nn.PReLU(4),
            nn.Linear(6, 3),
        ),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True, return_indices=True),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.AvgPool2d(2, divisor_override=3),
        *(nn.AdaptiveAvgPool2d((3, 2)), nn.AdaptiveAvgPool2d(1), nn.AdaptiveMaxPool2d(4)),
        *(nn.PixelShuffle(2), nn.Unfold(2), nn.Dropout(), nn.GLU(1)),
    ]
    for weight in nn.ModuleList(layers).state_dict().values():
        weight.copy_(torch.rand(weight.shape) + 0.1)
    check(Calling(applied, *layers), (IMAGE,))


def resized(x):
    for mode in "nearest", "nearest-exact", "bilinear", "bicubic":
        yield [F.interpolate(x, scale_factor=factor, mode=mode) for factor in (2, 1.7)]
        yield F.interpolate(x, (5, x.shape[2] + 3), mode=mode)
    yield F.interpolate(x, (9, 4), mode="bilinear", align_corners=True)
    yield [F.interpolate(x, (3, 8), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")]


def test_resizing_and_sampling():
    grid = torch.rand(2, 3, 5, 2) * 2.4 - 1.2
    net = Calling(lambda x: [*resized(x), F.grid_sample(x, grid, align_corners=False)])
    check(net, (IMAGE,), (torch.randn(2, 4, 10, 13),), open_axes=[(2, 3)])


@pytest.mark.host_only
def test_a_scale_that_keeps_or_doubles_a_size():
    def function(x):
        scaled = partial(F.interpolate, x, None, (1.125, 2.125))
        return (
            scaled(),
            scaled("nearest-exact"),
            scaled("bilinear"),
            scaled("bicubic", antialias=True),
        )

    inputs = [(torch.randn(1, 1, *size),) for size in ((9, 10), (7, 7), (7, 70))]
    net = Calling(function)
    program = export(net, inputs[0], dynamic_shapes=(({2: Dim.AUTO, 3: Dim.AUTO},),))
    source = sources.read(program)
    model = sw.compile(source, specialize=False, opt_level=0)
    for given in inputs:
        feeds = {source.inputs[0].name: given[0]}
        for got in model.run(feeds), sw.evaluate(source, feeds):
            assert_same(got, eager(net, given), 2e-5, 2e-5)


def test_antialiasing_between_aligned_corners_is_refused():
    net = Calling(lambda x: F.interpolate(x, 3, None, "bilinear", True, antialias=True))
    with pytest.raises(sw.Error, match="`antialias` is not supported with `align_corners`"):
        sw.compile(export(net, (IMAGE,)))


def test_products_and_attention():
    def products(layer, q, k):
        attend, mask = F.scaled_dot_product_attention, k[0, 0, None, :, 0] > 0
        yield (
            q @ k[:, :1].mT,
            q[0, 0] @ k[0, 0, 0],
            torch.baddbmm(q[0, :, :1, :1], q[0], q[1].mT, beta=2),
        )
        yield torch.einsum("bhqd,bgkd->bqk", q, k), attend(q, q, q, is_causal=True, scale=0.3)
        yield attend(q, k, k, mask, enable_gqa=True), attend(q[0, :2], k[0], k[1], mask * 2.0)
        yield attend(q[None], q[None], q[None], q[None, :, :1, :, :1] > -1), layer(q[0])

    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    inputs = torch.randn(2, 4, 3, 8), torch.randn(2, 2, 5, 8)
    check(Calling(lambda *given: [*products(*given)], layer), inputs)


def test_recurrent_layers_are_scans():
    layers = [
        nn.LSTM(5, 6, 2, batch_first=True, bidirectional=True),
        nn.GRU(5, 3, bias=False),
        nn.GRU(5, 3, bidirectional=True),
        nn.RNN(5, 4, nonlinearity="relu"),
    ]
    net = Calling(applied, *layers)
    check(net, (X,))
    assert "graph.lstm" in sw.compile(export(net, (X,)), target="c", opt_level=0).ir("graph")


def test_sizes_stay_open_through_pythons_arithmetic():
    def function(x):
        batch, length, _ = x.shape
        yield x.reshape(batch * length, -1)[: length // 2 + 1] / length**0.5, x[:, -1] * batch
        yield torch.arange(length) % batch, F.pad(x, (0, 0, 0, -length % 4)).roll(1, 1)
        yield torch.ones(length, length).tril(), x[:, : torch.sym_int(length * 0.5)]

    others = [(torch.randn(shape),) for shape in ((5, 9, 5), (1, 6, 5))]
    check(Calling(lambda x: [*function(x)]), (X,), *others, open_axes=[(0, 1)], compiles=True)


def test_axes_of_one_symbol_are_one_extent():
    def function(x, mask):
        keys = x.view(mask.shape[0], -1, 5)[:, None]
        square = mask[:, None, None] & mask[:, None, :, None]
        return F.scaled_dot_product_attention(keys, keys, keys, square) * round(x.shape[1] / 2)

    net, shape = Calling(function), {0: Dim("batch"), 1: Dim("length")}
    program = export(net, (X, INTS[..., 0] > 0), dynamic_shapes=((shape, shape),))
    model = sw.compile(program, specialize=False, opt_level=0)
    given = X[:2, :3], INTS[:2, :3, 1] > 0
    np.testing.assert_allclose(model(*given), *eager(net, given), 2e-5, 2e-5)


def test_branches_loops_and_sizes_from_data():
    def function(x, n):
        with torch.no_grad():
            chosen = torch.cond(x.sum() > 0, lambda a: a.sin(), lambda a: a + x, (x,))
        start = torch.zeros((), dtype=torch.int64), x
        _, grown = torch.while_loop(lambda i, a: i < n, lambda i, a: (i + 1, a * 2), start)
        return chosen, grown, torch.zeros(n.item()) + x[0, 0, 0].item(), x[:, 3 - n : n + 2]

    inputs = X.abs(), torch.tensor(3)
    check(Calling(function), inputs, (-X.abs(), torch.tensor(0)), compiles=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 2e-3), (torch.bfloat16, 2e-2)])
def test_half_floats_are_computed_in_float32(dtype, tolerance):
    net = Calling(applied, nn.Sequential(nn.Linear(5, 8), nn.LayerNorm(8))).to(dtype)
    source = sources.read(export(net, (X.to(dtype),)))
    assert source.precision == str(dtype).removeprefix("torch.")
    got = sw.compile(source, precision="float32")(X.to(dtype).float())
    (right,) = eager(net, [X.to(dtype)])
    np.testing.assert_allclose(got, right, tolerance, tolerance, strict=True)
