"""Small codes packed into words, and back."""

from ....dialects.graph import Value, const, reductions
from ....errors import Error, require
from ....runtime.rounding import ceil_div
from ...common.arranging import move_axis, pad, reshape
from .. import weights
from ..conversion import Node
from ..registry import converter

_WORD_BITS = {"uint8": 8, "uint32": 32}


def _grouping(bits: int | None, radix: int | None, size: int | None) -> tuple[int, int, int]:
    """The radix, the codes in a group, and the bits that a group takes."""
    if bits is not None and radix is None and size is None and 1 <= bits <= 8:
        return 2**bits, 1, bits
    if bits is not None or not (radix and 2 <= radix <= 256) or not (size and 0 < size < 64):
        raise Error("it needs either `bits` from 1 to 8, or a `radix` and a `group_size`")
    require(radix**size < 2**63, f"{size} digits of radix {radix} do not fit in 63 bits")
    return radix, size, (radix**size - 1).bit_length()


def _powers(radix: int, count: int) -> Value:
    return const([radix**power for power in range(count)], "uint64")


def _digits(numbers: Value, radix: int, count: int) -> Value:
    """Each number along the last axis as `count` digits, the least first."""
    digits = numbers.astype("uint64")[..., None] // _powers(radix, count) % radix
    return reshape(digits, [*numbers.shape[:-1], numbers.shape[-1] * count])


def _numbers(digits: Value, radix: int, count: int) -> Value:
    """The reverse of `_digits`. The last number may lack its high digits."""
    filled = pad(digits.astype("uint64"), {digits.rank - 1: (0, -digits.shape[-1] % count)})
    groups = reshape(filled, [*digits.shape[:-1], filled.shape[-1] // count, count])
    return reductions.sum_(groups * _powers(radix, count), axes=[-1])


@converter("Pack", since=29)
def pack(
    node: Node,
    codes: Value,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    output_type: int = 2,
    radix: int | None = None,
) -> Value:
    radix, size, width = _grouping(bits, radix, group_size)
    dtype = weights.dtype_of(output_type)
    require(dtype in _WORD_BITS, f"the words must be uint8 or uint32, not {dtype}")
    stream = _digits(_numbers(move_axis(codes, axis, -1), radix, size), 2, width)
    return move_axis(_numbers(stream, 2, _WORD_BITS[dtype]).astype(dtype), -1, axis)


@converter("Unpack", since=29)
def unpack(
    node: Node,
    words: Value,
    count: Value,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Value:
    radix, size, width = _grouping(bits, radix, group_size)
    wanted = node.item(count)
    require(words.dtype in _WORD_BITS, f"the words must be uint8 or uint32, not {words.dtype}")
    stream = _digits(move_axis(words, axis, -1), 2, _WORD_BITS[words.dtype])
    used = ceil_div(wanted, size) * width
    fits = wanted >= 0 and 0 <= stream.shape[-1] - used < _WORD_BITS[words.dtype]
    require(fits, f"{words.shape[axis]} words are not what {wanted} codes take")
    codes = _digits(_numbers(stream[..., :used], 2, width), radix, size)
    return move_axis(codes[..., :wanted].astype("uint8"), -1, axis)
