"""How a network keeps its numbers: as floats, as 8-bit codes, in a few bits, or in packed blocks.

A style makes each layer's weights, so that the result is about as large as 1, and *settles* each
activation, which for most styles is to quantise it. The blocks of a network serve all styles.
"""

import math

import numpy as np
from chance import require


def power_near(number):
    return 2.0 ** round(math.log2(min(max(number, 2**-14), 2**10)))


def along(x, values, axis):
    """A vector, shaped to broadcast along that axis of `x`."""
    return np.float32(values).reshape(-1, *[1] * (x.rank - 1 - axis % x.rank))


class Floats:
    """Weights may be pruned, and may be such as 16 bits hold."""

    steps = False

    def __init__(self, d, pruned=0.25):
        self.d = d
        self.density = d.one_of(0.03, 0.1, 0.1, 0.2, 0.4) if d.chance(pruned) else 1
        self.storage = d.one_of(*["float32"] * 4, "float16", "bfloat16")
        self.is_aligned = d.chance(0.25)

    def count(self, options):
        """Of channels or units. Some kernels take only whole multiples of a vector."""
        return self.d.one_of(*(n for n in options if n % 32 == 0 or not self.is_aligned))

    def normal(self, shape):
        """Weights with outputs first, whose squares add up to about 1 for each."""
        d, depth = self.d, math.prod(shape[1:])
        density = max(self.density, 2 / depth) if d.chance(0.85) else 1
        rows, columns = d.one_of((1, 1), (1, 1), (1, 4), (2, 1), (4, 1), (4, 4), (16, 1))
        kept = d.numbers.random(shape) < density
        kept = kept[np.arange(shape[0]) // rows][:, np.arange(shape[1]) // columns]
        return d.numbers.standard_normal(shape) * kept / math.sqrt(depth * min(density, 1))

    def weight(self, x, shape, axis=0):
        """For a layer on `x`. The outputs move from the first axis of `shape` to `axis`."""
        array = self.stored(self.normal(shape) / max(x.magnitude, 0.1))
        return np.moveaxis(array, 0, axis)

    def stored(self, array):
        if self.storage == "bfloat16":
            return (np.float32(array).view(np.uint32) & 0xFFFF0000).view(np.float32)
        return np.float32(array.astype(self.storage))

    def bias(self, count):
        return self.offsets(count)

    def offsets(self, count):
        return np.float32(self.d.numbers.standard_normal(count) / 3)

    def gains(self, count):
        return np.float32(self.d.numbers.uniform(0.5, 1.5, count))

    def settler(self, x):
        """A function that settles any tensor as suits this one."""
        return lambda x: x

    def settle(self, x):
        return self.settler(x)(x)

    def dense(self, x, units):
        d, shape = self.d, [units, x.shape[-1]]
        if x.rank == 2 and d.chance(0.6):
            is_turned = d.chance(0.7)
            weight = self.weight(x, shape, 1 - is_turned)
            return d.op("Gemm", x, weight, self.bias(units), transB=int(is_turned))
        y = d.op("MatMul", x, self.weight(x, shape, 1))
        return d.op("Add", y, self.bias(units)) if d.chance(0.6) else y


class _Stepped(Floats):
    """If it `is_dyadic`, scales are powers of two, so that sums are exact and ties abound."""

    steps = True

    def __init__(self, d):
        super().__init__(d, pruned=0.2)
        self.is_dyadic = d.chance(0.75)

    def scale(self, near):
        return np.float32(
            power_near(near) * (1 if self.is_dyadic else self.d.random.uniform(1, 1.4))
        )

    def scales(self, near, count):
        return np.float32([self.scale(near * self.d.one_of(1, 1, 2)) for _ in range(count)])

    def offsets(self, count):
        return np.rint(super().offsets(count) * 16) / np.float32(16)

    def gains(self, count):
        return np.float32(self.d.numbers.choice([-1, 0.5, 0.75, 1, 1, 1.5], count))


class Bytes(_Stepped):
    """QDQ: a quantiser after each op, and weights with one scale or one for each output."""

    def __init__(self, d):
        super().__init__(d)
        self.types = d.one_of(*[["uint8"], ["int8"]] * 4, ["uint8", "int8"], ["uint8", "int16"])
        self.is_per_channel = d.chance(0.6)
        self.largest = d.one_of(127, 127, 127, 63, 63, 7)
        self.weight_zero = d.one_of(*[np.int8(0)] * 5, np.uint8(128), np.uint8(121))

    def weight(self, x, shape, axis=0):
        d, real, zero = self.d, self.normal(shape), self.weight_zero
        unit = max(np.abs(real).max(), 1e-3) / self.largest * d.one_of(1, 0.8)
        steps = np.rint(real / unit).clip(-self.largest, self.largest)
        codes = (steps + zero).clip(np.iinfo(zero).min, np.iinfo(zero).max).astype(zero.dtype)
        near, codes = unit / max(x.magnitude, 0.1), np.moveaxis(codes, 0, axis)
        if self.is_per_channel and shape[0] > 1:
            scale, zero = self.scales(near / 1.3, shape[0]), np.full(shape[0], zero)
        else:
            scale = self.scale(near)
        return d.op("DequantizeLinear", codes, scale, zero, axis=axis)

    def bias(self, count):
        if self.d.chance(0.75):
            return self.offsets(count)
        unit = self.scale(2**-11)
        return self.d.op("DequantizeLinear", np.int32(np.rint(super().bias(count) / unit)), unit)

    def settler(self, x):
        d = self.d
        ends = np.iinfo(d.one_of(*self.types))
        low = min(0, *(float(array.min()) for array in x.arrays))
        high = max(0.1, *(float(array.max()) for array in x.arrays))
        levels = min(ends.max - ends.min, 4096)
        scale = self.scale((high - low) / levels * d.one_of(0.7, 1, 1.4))
        zero = min(ends.min + round(-low / scale), ends.max)
        zero = np.array(0 if ends.min and d.chance(0.3) else zero, ends.dtype)
        return lambda x: d.op(
            "DequantizeLinear", d.op("QuantizeLinear", x, scale, zero), scale, zero
        )


class FewBits(_Stepped):
    """Activations and weights of 1 to 4 bits, in each of the ways that exporters spell them."""

    def __init__(self, d):
        super().__init__(d)
        self.bits, self.is_signed = d.one_of(1, 1, 2, 2, 2, 3, 4), d.chance(0.4)
        self.spelling = d.one_of("round", "round", "codes")
        self.levels = d.one_of(
            *[(-1, 1), (-1, 0, 1)] * 3,
            (0, 1),
            range(-2, 2),
            (-3, -1, 1, 3),
            range(-4, 4),
            range(-7, 8),
        )

    def weight(self, x, shape, axis=0):
        steps = self.d.numbers.choice(self.levels, shape)
        reach = math.sqrt(np.square(steps).sum() / shape[0] + 1) * max(x.magnitude, 0.1)
        scales = self.scales(1 / reach, self.d.one_of(1, shape[0]))
        array = np.float32(steps) * scales.reshape(-1, *[1] * (len(shape) - 1))
        return np.moveaxis(array, 0, axis)

    def settler(self, x):
        d = self.d
        middle = float(np.rint(np.median(x.arrays[0]) * 8) / 8)
        is_signed = self.is_signed and min(array.min() for array in x.arrays) < 0
        low = -(2 ** (self.bits - 1)) * is_signed
        high = low + 2**self.bits - 1
        if is_signed and self.bits == 2 and d.chance(0.5):
            low = -1
        scale = self.scale(2 * x.magnitude / (high - low + 1) * (1 + is_signed))

        def signs(x):
            return d.op("Where", d.op("GreaterOrEqual", x, middle), 1.0, -1.0)

        def rounded(x):
            clipped = d.op("Clip", d.op("Mul", x, 1 / scale), float(low), float(high))
            return d.op("Mul", d.op("Round", clipped), scale)

        def coded(x):
            zero, *ends = np.array([0, low, high], "int8" if is_signed else "uint8")
            codes = d.op("Clip", d.op("QuantizeLinear", x, scale, zero), *ends)
            return d.op("DequantizeLinear", codes, scale, zero)

        if self.bits == 1 and self.is_signed:
            return signs if not is_signed or d.chance(0.8) else lambda x: d.op("Sign", x)
        return rounded if self.spelling == "round" else coded


class Packed(Floats):
    """Dense layers whose weights are quantised by blocks, as a language model's are."""

    def __init__(self, d):
        super().__init__(d, pruned=0)
        self.bits, self.block = d.one_of(2, 2, 2, 4, 4, 8), d.one_of(16, 32, 32, 64, 128)
        self.is_wide = self.bits == 2 and d.chance(0.5)
        self.spelling = d.one_of("nbits", "blocks", *["nbits in integers"] * 4)

    def count(self, options):
        """Only many units look their sums up in tables."""
        return self.d.one_of(256, 259, 288, 32) if self.is_wide else super().count(options)

    def dense(self, x, units):
        d, bits, depth = self.d, self.bits, x.shape[-1]
        if self.spelling == "nbits in integers":
            x = self._ternary(x)
        blocks = math.ceil(depth / self.block)
        codes = d.numbers.integers(0, 2**bits, (units, blocks * self.block), np.uint8)
        zeros = np.uint8(2 ** (bits - 1) + d.numbers.integers(-1, 2, (units, blocks)))
        unit = 3 / 2**bits / math.sqrt(depth) / max(x.magnitude, 0.1)
        scales = self.stored(d.numbers.uniform(0.5, 1.5, zeros.shape) * unit)
        if self.spelling == "blocks":
            operands = codes[:, :depth].T, scales.T, zeros.T
            return d.op(
                "MatMul", x, d.op("DequantizeLinear", *operands, axis=0, block_size=self.block)
            )
        packed = self._bytes(codes).reshape(units, blocks, -1)
        operands = [packed, scales, self._bytes(zeros)][: d.between(2, 3)]
        sizes = {"K": depth, "N": units, "bits": bits, "block_size": self.block}
        level = 4 if self.spelling == "nbits in integers" else 0
        y = d.op("MatMulNBits", x, *operands, domain="com.microsoft", accuracy_level=level, **sizes)
        if level:
            d.demand_exact(x)
        return y

    def _ternary(self, x):
        """The layer rounds each block to integers. These, times a gain, come through unchanged."""
        d, depth = self.d, x.shape[-1]
        gains = d.numbers.choice([0.5, 0.75, 1, 1.25], math.ceil(depth / self.block))
        digits = d.op("Round", d.op("Clip", x, -1.0, 1.0))
        return d.op("Mul", digits, np.float32(gains.repeat(self.block)[:depth]))

    def _bytes(self, codes):
        each = 8 // self.bits
        padded = np.pad(codes, [(0, 0), (0, -codes.shape[1] % each)])
        shifted = padded.reshape(len(codes), -1, each) << np.uint8(np.arange(each) * self.bits)
        return shifted.sum(axis=2, dtype=np.uint8)


class Dynamic(Floats):
    """Dense layers that find the range of their data in each call."""

    def dense(self, x, units):
        d, real = self.d, self.normal([units, x.shape[-1]]).T
        if x.grid is None:
            x = d.op("Mul", d.op("Round", d.op("Mul", x, 64.0)), 1 / 64)
        require(x.magnitude > 0)
        codes, scale, zero = d.results("DynamicQuantizeLinear", 3, x)
        d.demand_exact(x)
        # Unsigned weights, whose products onnxruntime does not saturate on any CPU.
        unit = max(np.abs(real).max(), 1e-3) / 127
        weight = np.uint8(np.rint(real / unit) + 128)
        sums = d.op("Cast", d.op("MatMulInteger", codes, weight, zero, np.uint8(128)), to=1)
        return d.op("Mul", sums, d.op("Mul", scale, float(unit / max(x.magnitude, 0.1))))
