"""`@main` at the graph and te stages: its named inputs and outputs, and the format's version."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from xdsl.dialects import builtin, func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ..errors import Error, require
from ..runtime.demands import Demands, demanding
from ..runtime.extents import Size
from ..runtime.sizes import OpenSizes
from . import flow
from .element import shape_of
from .extent_syntax import DemandsAttr, OpenSizesAttr
from .plan import InputOp, functions, is_planned, main_function, ports

# The newest. Only a module with open sizes needs it, so the others stay at the first.
FORMAT = 2
FORMAT_ATTRIBUTE = "stepwell.format"
SIZES_ATTRIBUTE = "stepwell.sizes"
CARRY_ATTRIBUTE = "stepwell.carry"
PRECISION_ATTRIBUTE = "stepwell.precision"
METADATA_ATTRIBUTE = "stepwell.metadata"
_BAD_CARRY = f'{CARRY_ATTRIBUTE} must list pairs of names, as in [["output", "input"]]'


def open_sizes(module: ModuleOp) -> OpenSizes:
    found = module.attributes.get(SIZES_ATTRIBUTE)
    return found.data if isinstance(found, OpenSizesAttr) else OpenSizes()


def set_open_sizes(module: ModuleOp, sizes: OpenSizes) -> None:
    if sizes.symbols or sizes.data:
        module.attributes[SIZES_ATTRIBUTE] = OpenSizesAttr(sizes)
        _set_format(module)


def carry(module: ModuleOp) -> dict[str, str]:
    """`{output: input}`. The attribute lists them as pairs."""
    match module.attributes.get(CARRY_ATTRIBUTE, ArrayAttr(())):
        case ArrayAttr(data=pairs):
            return dict(map(_names, pairs))
    raise Error(_BAD_CARRY)


def _names(pair: Attribute) -> tuple[str, str]:
    match pair:
        case ArrayAttr(data=(StringAttr(data=output), StringAttr(data=input_))):
            return output, input_
    raise Error(_BAD_CARRY)


def set_carry(module: ModuleOp, pairs: Mapping[str, str]) -> None:
    if pairs:
        listed = (ArrayAttr(map(StringAttr, pair)) for pair in pairs.items())
        module.attributes[CARRY_ATTRIBUTE] = ArrayAttr(listed)


def precision(module: ModuleOp) -> str:
    """The type that the model declares its layers in, though its graph computes in float32."""
    found = module.attributes.get(PRECISION_ATTRIBUTE)
    return found.data if isinstance(found, StringAttr) else "float32"


def set_precision(module: ModuleOp, name: str) -> None:
    module.attributes.pop(PRECISION_ATTRIBUTE, None)
    if name != "float32":
        module.attributes[PRECISION_ATTRIBUTE] = StringAttr(name)


def metadata(module: ModuleOp) -> dict[str, str]:
    """Its author's own texts, which an exported library keeps."""
    found = module.attributes.get(METADATA_ATTRIBUTE)
    fields = found.data.items() if isinstance(found, DictionaryAttr) else ()
    return {key: text.data for key, text in fields if isinstance(text, StringAttr)}


def set_metadata(module: ModuleOp, texts: Mapping[str, str]) -> None:
    if texts:
        fields = {key: StringAttr(text) for key, text in texts.items()}
        module.attributes[METADATA_ATTRIBUTE] = DictionaryAttr(fields)


def _set_format(module: ModuleOp) -> None:
    version = FORMAT if SIZES_ATTRIBUTE in module.attributes else 1
    module.attributes[FORMAT_ATTRIBUTE] = IntegerAttr(version, builtin.i64)


@contextmanager
def noting_demands(module: ModuleOp) -> Iterator[Demands]:
    """What is demanded inside joins what the module, or the region that it stands for, demands."""
    sizes, last = open_sizes(module), main_function(module).body.block.last_op
    ending = last.prev_op if last and isinstance(last.prev_op, flow.YieldOp) else None
    with demanding(earlier=ending.demands.data if ending else sizes.demands) as demands:
        yield demands
    if ending:
        ending.demands = DemandsAttr(tuple(demands))
    else:
        set_open_sizes(module, replace(sizes, demands=tuple(demands)))


def named_inputs(module: ModuleOp) -> list[tuple[str, SSAValue]]:
    main = main_function(module)
    return _named(main, "input", main.body.block.args)


def input_shapes(module: ModuleOp) -> list[tuple[Size, ...]]:
    """At any stage above llvm."""
    if is_planned(module):
        return [port.shape for port in ports(module, InputOp)]
    return [shape_of(value.type) for _, value in named_inputs(module)]


def named_outputs(module: ModuleOp) -> list[tuple[str, SSAValue]]:
    main = main_function(module)
    last = main.body.block.last_op
    if not isinstance(last, func.ReturnOp):
        raise Error("@main must end in func.return")
    return _named(main, "output", last.operands)


def _named(main: func.FuncOp, kind: str, values: Sequence[SSAValue]) -> list[tuple[str, SSAValue]]:
    """A hand-written file may leave the names out, and then its values' own names serve."""
    listed = main.attributes.get(f"{kind}s")
    if listed is None:
        names = [value.name_hint or f"{kind}{i}" for i, value in enumerate(values)]
        if len(set(names)) < len(names):
            names = [f"{name}_{i}" for i, name in enumerate(names)]
    else:
        items = listed.data if isinstance(listed, ArrayAttr) else ()
        names = [item.data for item in items if isinstance(item, StringAttr)]
    require(len(names) == len(values), f"@main needs one name for each of its {kind}s")
    return list(zip(names, values, strict=True))


def set_main(
    module: ModuleOp,
    block: Block,
    input_names: Sequence[str],
    outputs: Sequence[tuple[str, SSAValue]],
) -> None:
    """Make `block`, which has no terminator yet, the module's one function."""
    values = [value for _, value in outputs]
    block.add_op(func.ReturnOp(*values))
    names = [*functions(module)]
    name = names[0] if len(names) == 1 else "main"
    main = func.FuncOp(name, (block.arg_types, [value.type for value in values]), Region(block))
    main.attributes["inputs"] = ArrayAttr(map(StringAttr, input_names))
    main.attributes["outputs"] = ArrayAttr(StringAttr(name) for name, _ in outputs)
    _set_format(module)
    replace_contents(module, [main])


def replace_contents(module: ModuleOp, ops: Sequence[Operation]) -> None:
    for old in list(module.ops):
        module.body.block.detach_op(old)
    module.body.block.add_ops(ops)


def each_block(module: ModuleOp) -> Iterator[ModuleOp]:
    """As `each_function`, and then each region too, which ends in its yield and returns nothing.

    Meanwhile the ops that hold regions hold none, so that no walk strays into one.
    """
    for single in each_function(module):
        yield from _flattened(single)


def _flattened(module: ModuleOp) -> Iterator[ModuleOp]:
    holders = [op for op in main_function(module).body.block.ops if isinstance(op, flow.FlowOp)]
    blocks = {region: region.detach_block(0) for op in holders for region in op.regions}
    try:
        yield module
        for block in blocks.values():
            block.add_op(end := func.ReturnOp())
            function = func.FuncOp("main", (block.arg_types, ()), body := Region(block))
            try:
                yield from _flattened(ModuleOp([function], dict(module.attributes)))
            finally:
                body.detach_block(block).erase_op(end)
    finally:
        for region, block in blocks.items():
            region.add_block(block)


def each_function(module: ModuleOp) -> Iterator[ModuleOp]:
    """Each function as a module of its own, to be changed. What those then hold is put back."""
    defined = [function for function in functions(module).values() if function.body.blocks]
    if len(defined) == 1:
        yield module
        return
    changed: dict[str, Operation] = {}
    for function in defined:
        module.body.block.detach_op(function)
        yield (single := ModuleOp([function], dict(module.attributes)))
        module.attributes |= single.attributes
        changed |= functions(single)
        replace_contents(single, [])
    module.body.block.add_ops(changed.values())
