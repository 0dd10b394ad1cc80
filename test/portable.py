"""x86's wide instructions as Intel's manual defines them, since no emulator has them."""

import functools
from dataclasses import replace

from checking import skip_unless_runnable
from stepwell import targets
from stepwell.dialects.instructions import Instructions


def _looked_up(out, table, indices, lanes):
    """Each 16 bytes are a table of their own."""
    found = out.constant(0, "uint8", lanes)
    table, indices = (out.apply("bitcast", x, dtype="uint8") for x in (table, indices))
    for entry in range(16):
        entries = out.shuffle(table, [lane // 16 * 16 + entry for lane in range(lanes)])
        is_named = out.apply("eq", indices, out.constant(entry, "uint8", lanes))
        found = out.apply("select", is_named, entries, found)
    return found


def _pairs_of_bfloat16(out, total, a, b, lanes):
    """The upper halves are added first."""
    for name, bits in ("and", -(2**16)), ("shl", 16):
        halves = (out.apply(name, x, out.constant(bits, "int32", lanes)) for x in (a, b))
        total = out.apply("fma", *(out.apply("bitcast", x, dtype="float32") for x in halves), total)
    return total


def _call(out, callee, *operands, dtype, lanes):
    *total, a, b = operands
    if "pshuf" in callee:
        return _looked_up(out, a, b, lanes)
    if "dpbf16" in callee:
        return _pairs_of_bfloat16(out, *operands, lanes)
    if "dpbusd" in callee or ".ub" in callee or "ubs" in callee:
        a, b = out.apply("bitcast", a, dtype="uint8"), out.apply("bitcast", b, dtype="int8")
    products = out.apply("mul", *(out.apply("cast", x, dtype=dtype) for x in (a, b)))
    depth = 4 if "dpbusd" in callee else 2
    terms = (out.shuffle(products, range(step, lanes * depth, depth)) for step in range(depth))
    return functools.reduce(functools.partial(out.apply, "add"), [*total, *terms])


def pretended(monkeypatch, width, *features):
    """A target that any x86 runs, and that is scheduled as if it had these."""
    skip_unless_runnable("x86-64-v2")
    has = targets.Target.has
    monkeypatch.setattr(Instructions, "call", _call)
    monkeypatch.setattr(targets.Target, "has", lambda own, *all_: has(own, *{*all_} - {*features}))
    return replace(targets.lookup("x86-64-v2"), vector_bytes=width)
