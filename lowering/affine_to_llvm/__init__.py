"""`affine-to-llvm`: kernels, from affine loops to the LLVM dialect."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr, UnitAttr
from xdsl.passes import ModulePass

from ... import targets
from ...dialects.foreign import UNPROVEN
from ...errors import Error, require
from ..llvm_builder import POINTER, ModuleBuilder
from .kernel import KernelConverter, Types

__all__ = ["AffineToLLVM", "convert_kernel"]


@dataclass(frozen=True)
class AffineToLLVM(ModulePass):
    """Convert every function but `@main`. A kernel returns 0, or 1 as soon as a check fails.

    func.func @k(%x: memref<8xf32>, %begin: index, %end: index)
        -> llvm.func @k(%x: !llvm.ptr {llvm.noalias}, %begin: i64, %end: i64) -> i64
    """

    name = "affine-to-llvm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        module = ModuleBuilder(targets.of_module(op))
        for function in list(op.ops):
            if isinstance(function, func.FuncOp) and function.sym_name.data != "main":
                convert_kernel(module, function)
                op.body.block.detach_op(function)
        op.body.block.add_ops(module.symbols.values())


def convert_kernel(module: ModuleBuilder, kernel: func.FuncOp) -> None:
    """Add the kernel's twin to the module. The kernel is left as it is."""
    name, types = kernel.sym_name.data, Types(module)
    try:
        require(kernel.body.blocks, "a kernel needs a body")
        arguments = [types.of(argument) for argument in kernel.body.blocks[0].args]
        expected = [*[POINTER] * (len(arguments) - 2), module.word, module.word]
        require(arguments == expected, "a kernel takes buffers, then two indices")
        marks = [{"llvm.noalias": UnitAttr()} if type_ is POINTER else {} for type_ in arguments]
        attributes = ArrayAttr(map(DictionaryAttr, marks))
        with module.function(name, arguments, module.word, arg_attrs=attributes) as builder:
            converter = KernelConverter(builder, types)
            converter.convert(kernel.body, builder.arguments)
            builder.return_(0)
        if unproven := sorted(converter.unproven):
            module.symbols[name].attributes[UNPROVEN] = ArrayAttr(map(StringAttr, unproven))
    except Error as error:
        raise Error(f"kernel @{name}: {error}") from None
