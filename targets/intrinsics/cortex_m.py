"""Multiply-accumulates of Cortex-M: the DSP extension's, and Helium's.

Both sum along a row into one core register, so each lane of the accumulator takes its own.
"""

from xdsl.ir import SSAValue

from ...dialects.element import dtype_of, itemsize, lanes_of
from ...dialects.instructions import Instructions
from ..target import Target
from .integers import register_dot

_HELIUM_BYTES = 16


def has_helium(target: Target) -> bool:
    return target.has("mve")


def has_dsp_alone(target: Target) -> bool:
    return target.has("dsp") and not target.has("mve")


def _words(out: Instructions, vector: SSAValue) -> list[SSAValue]:
    words = out.apply("bitcast", vector, dtype="int32")
    return [out.extract(words, number) for number in range(lanes_of(words.type) or 1)]


def _halves(out: Instructions, word: SSAValue, dtype: str) -> list[SSAValue]:
    """Words of two int16 each. `sxtb16` takes the even bytes, and after a turn the odd ones."""
    if dtype == "int16":
        return [word]
    turned = out.call(
        "llvm.fshr.i32", word, word, out.constant(8, "int32"), dtype="int32", lanes=None
    )
    return [out.call("llvm.arm.sxtb16", each, dtype="int32", lanes=None) for each in (word, turned)]


def _smlad(out: Instructions, total: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
    """`a` is one word, and `b` has a word for each lane."""
    dtype, (row,), sums = dtype_of(a.type), _words(out, a), []
    for lane, column in enumerate(_words(out, b)):
        own = out.extract(total, lane)
        for pair in zip(_halves(out, row, dtype), _halves(out, column, dtype), strict=True):
            own = out.call("llvm.arm.smlad", *pair, own, dtype="int32", lanes=None)
        sums.append(own)
    return out.pack(sums)


def _vmladav(out: Instructions, total: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
    """Operands that do not fill a vector are widened, which their loads do at no cost."""
    depth, no = lanes_of(a.type) or 1, out.constant(0, "int32")
    width = min(depth, _HELIUM_BYTES // itemsize(dtype_of(a.type)))
    bits = 8 * _HELIUM_BYTES // width

    def part(vector: SSAValue, start: int) -> SSAValue:
        wide = out.apply("cast", vector, dtype=f"int{bits}")
        return out.shuffle(wide, range(start, start + width))

    sums = [no] * (lanes_of(total.type) or 1)
    for start in range(0, depth, width):
        for lane, before in enumerate(sums):
            # It is not unsigned, does not subtract, and does not exchange neighbours.
            operands = no, no, no, before, part(a, start), part(b, lane * depth + start)
            callee = f"llvm.arm.mve.vmldava.v{width}i{bits}"
            sums[lane] = out.call(callee, *operands, dtype="int32", lanes=None)
    return out.apply("add", total, out.pack(sums))


# For each lane, two of `smlad` and its share of the unpacking.
register_dot("smlad", ("int8", "int8"), 2, 4, 4, _smlad, has_dsp_alone, 5, 2)
register_dot("smlad_i16", ("int16", "int16"), 2, 2, 2, _smlad, has_dsp_alone, 2, 1)
for _dtype, _depths in ("int8", (8, 16, 32, 64)), ("int16", (8, 16, 32)):
    for _depth in _depths:
        _vectors = max(_depth * itemsize(_dtype) // _HELIUM_BYTES, 1)
        # Three more instructions take the four sums into the accumulator.
        _name, _cost = f"vmladav_i{8 * itemsize(_dtype)}x{_depth}", 4 * _vectors + 3
        register_dot(_name, (_dtype, _dtype), 4, _depth, _depth, _vmladav, has_helium, _cost)
