"""Targets by name, users' own targets, and the attribute that holds one."""

from dataclasses import replace

import pytest
from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.parser import Parser

from stepwell import Error, targets
from stepwell.backends import machine
from stepwell.lowering.llvm_builder import ModuleBuilder
from stepwell.targets.features import CPUS, FEATURES

V3 = targets.TARGETS["x86-64-v3"]


def parse(text):
    ctx = Context()
    ctx.load_dialect(Builtin)
    return Parser(ctx, text).parse_module()


def test_an_unknown_name_lists_the_nearest():
    with pytest.raises(Error, match="unknown target 'raspi5'. Did you mean rasp5"):
        targets.lookup("raspi5")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cpu": "znver99"}, "unknown x86_64 CPU"),
        ({"features": frozenset({"neon"})}, "unknown x86_64 feature 'neon'"),
        ({"features": "avx2"}, "a set of names"),
        ({"triple": "aarch64-linux-gnu"}, "unknown x86_64 triple"),
        ({"architecture": "riscv"}, "unknown architecture"),
        ({"vector_bytes": 24}, "power of two"),
        ({"l2_bytes": 0}, "l2_bytes must be"),
        ({"pipes": 0}, "pipes must be"),
    ],
)
def test_a_bad_target_is_refused(change, message):
    with pytest.raises(Error, match=message):
        targets.lookup(replace(V3, **change))


def test_a_feature_brings_those_it_implies():
    assert targets.lookup(replace(V3, features={"avx512vnni"})).has("avx512f", "fma", "ssse3")


@pytest.mark.parametrize(
    "target", ["host", *targets.TARGETS, replace(V3, l1_bytes=4096), replace(V3, latency=9)]
)
def test_the_attribute_prints_and_parses(target):
    module = ModuleOp([])
    targets.attach(module, target)
    assert targets.of_module(parse(str(module))) == targets.lookup(target)


def test_the_default_is_the_host_and_nonsense_is_refused():
    assert targets.of_module(ModuleOp([])) == targets.host()
    with pytest.raises(Error, match="must be a target's name"):
        targets.of_module(parse("builtin.module attributes {stepwell.target = 3} {}"))


@pytest.mark.parametrize("name", ["x86-64-v3", "aarch64", "rasp4b"])
def test_llvm_knows_every_cpu_and_feature(name, capfd):
    base = targets.TARGETS[name]
    for cpu in CPUS[base.architecture]:
        target = targets.lookup(replace(base, cpu=cpu, features=set(FEATURES[base.architecture])))
        builder = ModuleBuilder(target)
        with builder.function("nothing", [], linkage="external"):
            pass
        assert "nothing:" in machine.assembly(ModuleOp(list(builder.symbols.values())), target)
    assert not capfd.readouterr().err


def test_a_target_without_costs_takes_those_of_its_architecture():
    """As a user's code builds it, and as a stored module spells it."""
    pi = targets.TARGETS["rasp4b"]
    own = targets.Target("rasp4b", "arm", pi.triple, pi.cpu, pi.features, 16, 16, 2**15, 2**18)
    entries = (
        f'name = "rasp4b", architecture = "arm", triple = "{pi.triple}", cpu = "cortex-a72", '
        'features = "fp-armv8", vector_bytes = 16, vector_registers = 16, l1_bytes = 32768, '
        "l2_bytes = 262144"
    )
    stored = parse(f"builtin.module attributes {{stepwell.target = {{{entries}}}}} {{}}")
    assert own == targets.of_module(stored) == pi
    assert pi.address_registers < V3.address_registers
