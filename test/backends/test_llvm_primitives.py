"""Every primitive, on edge values, in generated code against Python's and NumPy's arithmetic."""

import itertools
import math
import operator
import re
from dataclasses import dataclass

import numpy as np
import pytest
from handmade import build, context, launch, parse, run
from machines import need
from xdsl.dialects import affine, func
from xdsl.dialects.builtin import AffineMapAttr, IndexType, ModuleOp
from xdsl.ir import Block, Region
from xdsl.ir.affine import AffineMap

from stepwell import Error, targets
from stepwell.backends import machine
from stepwell.dialects import plan, scalar
from stepwell.dialects.element import DTYPES, FLOATS, INTEGERS, limits, value_type
from stepwell.lowering.affine_to_llvm import AffineToLLVM
from stepwell.lowering.affine_to_llvm.primitives import RULES

COUNT = 16  # Edge values of each type. A test takes all their pairs.
INF, NAN = math.inf, math.nan


def edges(dtype):
    if dtype == "bool":
        return np.arange(COUNT) % 3 == 0
    if dtype in FLOATS:
        values = [0.0, -0.0, NAN, INF, -INF, 0.5, -0.5, 1.5, -2.5, 0.75, 127.5, -129.0, 256.0]
        return np.array([*values, 2.0**31, -(2.0**63), 2.0**23 + 1], np.float64).astype(dtype)
    (low, high), bits = limits(dtype), 8 * np.dtype(dtype).itemsize
    values = [
        0,
        1,
        -1,
        2,
        -2,
        3,
        7,
        -7,
        100,
        bits - 1,
        bits,
        bits + 1,
        low,
        low + 1,
        high,
        high - 1,
    ]
    return np.array([value % 2**bits for value in values], np.uint64).astype(dtype)


def divide(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) if y else 0


def saturate(x, dtype):
    low, high = limits(dtype)
    return 0 if math.isnan(x) else int(min(max(x, low), high))


WHOLE = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": abs,
    "div": divide,
    "rem": lambda x, y: x - y * divide(x, y) if y else 0,
    "shl": lambda x, y: x << (y if 0 <= y < 64 else 64),
    "shr": lambda x, y: x >> (y if 0 <= y < 64 else 64),
}
NUMPY = {
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rem": np.fmod,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "pow": np.power,
    "round": np.rint,
    "not_nan": np.positive,
    "half_range": np.positive,
    "erf": np.vectorize(math.erf),
    "fma": lambda x, y, z: x * y + z,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "select": np.where,
    "popcount": lambda x: np.array([v.bit_count() for v in x.view(f"u{x.itemsize}").tolist()]),
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
}
ROUNDED = re.compile("fma|pow|exp|log|erf|a?(sin|cos|tan)")


@dataclass(frozen=True)
class Case:
    """With `fixed`, the last operand is that constant."""

    name: str
    dtype: str
    result: str
    fixed: object = None

    def operands(self):
        values = edges(self.dtype)
        x, y = np.tile(values, COUNT), np.repeat(values, COUNT)
        if self.fixed is not None:
            y = np.full_like(y, self.fixed)
        arity = scalar.PRIMITIVES[self.name].arity
        return [np.arange(len(x)) % 3 == 0, x, y] if self.name == "select" else [x, y, x][:arity]

    def expected(self):
        operands = self.operands()
        if self.name == "bitcast":
            return operands[0].view(self.result)
        if self.name == "cast" and self.dtype in FLOATS and self.result in INTEGERS:
            return np.array([saturate(x, self.result) for x in operands[0].tolist()], self.result)
        if self.name == "cast":
            return operands[0].astype(self.result)
        if self.dtype in INTEGERS and self.name in WHOLE:
            exact = map(WHOLE[self.name], *(operand.tolist() for operand in operands))
            return np.array([value % 2**64 for value in exact], np.uint64).astype(self.result)
        return (NUMPY.get(self.name) or getattr(np, self.name))(*operands).astype(self.result)


def cases(target):
    dtypes = [dtype for dtype in DTYPES if dtype != "float16"]
    for primitive, dtype in itertools.product(scalar.PRIMITIVES.values(), dtypes):
        if dtype in primitive.dtypes and primitive.name in RULES:
            yield Case(primitive.name, dtype, "bool" if primitive.result == "bool" else dtype)
    yield from (Case("cast", *pair) for pair in itertools.permutations(dtypes, 2))
    yield from (Case("bitcast", *pair) for pair in [("float32", "uint32"), ("int16", "float16")])
    yield Case("select", "float16", "float16")
    if target.converts_half_floats:
        yield from (Case("cast", *pair) for pair in itertools.permutations(FLOATS[:2]))
    for name, fixed in itertools.product(("div", "rem", "shl", "shr"), (0, -1, 7, 32)):
        yield Case(name, "int32", "int32", fixed)
    for name, fixed in itertools.product(("min", "max"), (0.0, 6.0, NAN)):
        yield Case(name, "float32", "float32", fixed)


def add_case(block, case, buffers, lanes):
    """A loop that applies the primitive to whole buffers."""
    body, map_ = Block(arg_types=[IndexType()]), AffineMapAttr(AffineMap.identity(1))
    load = affine.VectorLoadOp if lanes else affine.LoadOp
    store = affine.VectorStoreOp if lanes else affine.StoreOp
    ops = [
        load.create(
            operands=[buffer, *body.args],
            result_types=[value_type(array.dtype.name, lanes)],
            properties={"map": map_},
        )
        for buffer, array in zip(buffers, case.operands(), strict=False)
    ]
    if case.fixed is not None:
        ops[-1] = scalar.ConstantOp.of(case.fixed, value_type(case.dtype, lanes))
    result = scalar.apply(case.name, [op.results[0] for op in ops], case.result)
    stored = store.create(
        operands=[result.result, buffers[-1], *body.args], properties={"map": map_}
    )
    body.add_ops([*ops, result, stored, affine.YieldOp.get()])
    block.add_op(affine.ForOp.from_region([], [], [], [], 0, COUNT**2, Region(body), lanes or 1))


def model(target, all_cases, lanes):
    """One kernel for each primitive, with a loop for each of its cases."""
    main, kernels, inputs = Block(), [], []
    for name, group in itertools.groupby(all_cases, lambda case: case.name):
        block, buffers = Block(), []
        for case in group:
            inputs += case.operands()
            ports = [plan.InputOp.of("x", x.shape, x.dtype.name) for x in case.operands()]
            ports.append(plan.OutputOp.of("y", [COUNT**2], case.result))
            main.add_ops(ports)
            buffers += [port.buffer for port in ports]
            own = [block.insert_arg(port.buffer.type, len(block.args)) for port in ports]
            add_case(block, case, own, lanes)
        for _ in range(2):
            block.insert_arg(IndexType(), len(block.args))
        block.add_op(func.ReturnOp())
        kernel = f"primitive_{name}_{lanes}_{len(kernels)}"
        kernels.append(func.FuncOp(kernel, (block.arg_types, ()), Region(block)))
        main.add_op(op := plan.LaunchOp.of(kernel, buffers, sources=[], strategy="", macs=0))
        op.complete(plan.Needs(tasks=1, scratch=(), faults=()), [])
    main.add_op(func.ReturnOp())
    module = ModuleOp([func.FuncOp("main", ((), ()), Region(main)), *kernels])
    targets.attach(module, target)
    return module, inputs


def test_every_primitive_has_a_rule():
    assert {*RULES, "cast", "bitcast", *scalar.WORD_PRODUCTS} == set(scalar.PRIMITIVES)


@pytest.mark.parametrize(
    ("target", "lanes"),
    [("host", None), ("host", 8), ("x86-64-v2", 4), ("aarch64", 4), ("armv7", 4), ("rasp4b", 2)],
)
def test_primitives_on_edge_values(target, lanes):
    need(target)
    target = targets.lookup(target)
    all_cases, wrong = list(cases(target)), []
    with np.errstate(all="ignore"):
        module, inputs = model(target, all_cases, lanes)
        for case, got in zip(all_cases, run(build(module), *inputs), strict=True):
            expected = case.expected()
            same = got == expected
            if case.result in FLOATS:
                if ROUNDED.match(case.name):
                    same = np.isclose(got, expected, rtol=4 * np.finfo(case.result).eps, atol=0)
                elif case.name not in ("min", "max"):  # Which zero those give is left open.
                    same &= np.signbit(got) == np.signbit(expected)
                same |= np.isnan(got) & np.isnan(expected)
            if not same.all():
                at = np.argmin(same)
                wrong.append((case, [x[at] for x in case.operands()], got[at], expected[at]))
    assert not wrong


def assembly(target, case, lanes):
    module, _ = model(target, [case], lanes)
    plan.main_function(module).detach()
    AffineToLLVM().apply(context(), module)
    for function in module.ops:
        function.properties["linkage"] = type(function.linkage)("external")
    module.verify()
    return re.findall(
        r"^\t([a-z]\S*)", machine.assembly(module, targets.of_module(module)), re.MULTILINE
    )


def test_relu_is_one_instruction():
    code = assembly("x86-64-v3", Case("max", "float32", "float32", 0.0), 8)
    assert code.count("vmaxps") == 1
    assert not [name for name in code if "cmpun" in name or "blend" in name]


@pytest.mark.parametrize("result", ["uint8", "int8", "int32"])
def test_saturating_cast_stays_a_vector(result):
    code = assembly("x86-64-v3", Case("cast", "float32", result), 8)
    assert code.count("vcvttps2dq") == 1
    assert "vcvttss2si" not in code


@pytest.mark.parametrize("target", ["x86-64-v2", "armv7", "rasp4b"])
@pytest.mark.parametrize("name", ["fma", "round", "floor"])
def test_no_call_for_each_lane(target, name):
    assert not {"callq", "bl"} & set(assembly(target, Case(name, "float32", "float32"), 4))


def kernel_module(body, result="memref<64xi32>", source="memref<64xi32>", target="host"):
    return parse(
        f"""
        func.func @main() {{
          %x = plan.input "x" : {source}
          %y = plan.output "y" : {result}
          {launch("k", "%x, %y")}
          func.return
        }}
        func.func @k(%x: {source}, %y: {result}, %begin: index, %end: index) {{
          {body}
          func.return
        }}""",
        target,
    )


@pytest.mark.parametrize("target", ["host", "armv7"])
def test_affine_division_floors(target):
    need(target)
    terms = "(d0 floordiv 3) * 1000 + (d0 mod 7) * 100 + (d0 mod 4) * 10 + (d0 + 1) floordiv 8"
    body = f"""
        affine.for %i = 0 to 64 {{
          %v = affine.load %x[%i] : memref<64xi32>
          %j = scalar.cast %v : index
          %k = affine.apply affine_map<(d0) -> ({terms} + d0 ceildiv 5)>(%j)
          %w = scalar.cast %k : i32
          affine.store %w, %y[%i] : memref<64xi32>
          affine.yield
        }}"""
    x = np.arange(-32, 32, dtype=np.int32)
    (y,) = run(build(kernel_module(body, target=target)), x)
    assert np.array_equal(y, x // 3 * 1000 + x % 7 * 100 + x % 4 * 10 + (x + 1) // 8 - (-x // 5))


def test_loops_and_branches_carry_values():
    """y[i] = the sum of the odd numbers below x[i], in a loop that may run no times."""
    body = """
        %zero = scalar.constant 0 : index
        %one = scalar.constant 1 : index
        affine.for %i = 0 to 64 {
          %v = affine.load %x[%i] : memref<64xi32>
          %n = scalar.cast %v : index
          plan.prefetch %x[%n] : memref<64xi32>
          %sum = scf.for %j = %zero to %n step %one iter_args(%a = %zero) -> (index) {
            %bit = scalar.and %j, %one : index
            %odd = scalar.cast %bit : i1
            %b = scf.if %odd -> (index) {
              %c = scalar.add %a, %j : index
              scf.yield %c : index
            } else {
              scf.yield %a : index
            }
            scf.yield %b : index
          }
          %w = scalar.cast %sum : i32
          affine.store %w, %y[%i] : memref<64xi32>
          affine.yield
        }"""
    x = np.arange(-4, 60, dtype=np.int32)
    assert run(build(kernel_module(body)), x)[0].tolist() == [sum(range(1, n, 2)) for n in x]


def test_lanes_move_and_any_byte_is_a_bool():
    body = """
        %v = affine.vector_load %x[1] : memref<9xi1>, vector<8xi1>
        %w = scalar.cast %v : vector<8xi32>
        %c = scalar.constant [10, 11, 12, 13, 14, 15, 16, 17] : vector<8xi32>
        %s = scalar.shuffle [9, 0, 1, 2] %w, %c : vector<4xi32>
        %a = scalar.shuffle [15] %w, %c : i32
        %b = scalar.shuffle [3] %w : i32
        %p = scalar.pack %a, %b : vector<2xi32>
        %q = scalar.pack %b : vector<2xi32>
        affine.vector_store %s, %y[0] : memref<8xi32>, vector<4xi32>
        affine.vector_store %p, %y[4] : memref<8xi32>, vector<2xi32>
        affine.vector_store %q, %y[6] : memref<8xi32>, vector<2xi32>"""
    x = np.array([0, 2, 0, 255, 128, 0, 0, 0, 0], np.uint8).view(bool)
    (y,) = run(build(kernel_module(body, "memref<8xi32>", "memref<9xi1>")), x)
    assert y.tolist() == [11, 1, 0, 1, 17, 1, 1, 1]


@pytest.mark.parametrize(
    ("callee", "message"),
    [
        ("llvm.no.such.thing", "calls llvm.no.such.thing"),
        ("llvm.arm.neon.vpadals.v4i32.v8i16", "has no instruction for"),
        ("llvm.smax.i32", "LLVM refuses"),
        ("my_function", "not the name of an LLVM intrinsic"),
    ],
)
def test_a_bad_intrinsic_is_an_error(callee, message):
    body = f"""
        %v = affine.load %x[0] : memref<64xi32>
        %w = scalar.call "{callee}" %v : i32
        affine.store %w, %y[0] : memref<64xi32>"""
    with pytest.raises(Error, match=message):
        build(kernel_module(body))
