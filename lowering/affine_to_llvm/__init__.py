"""affine-to-llvm: kernels, from affine loops to the LLVM dialect."""

from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp

from ... import targets
from ...dialects import plan
from ...errors import Error
from ...passes.staged import StagePass
from ..llvm_builder import ModuleBuilder
from .control import LowerAffineFor, LowerCheck, LowerIf, LowerKernel, LowerScfFor
from .instructions import (
    LowerApply,
    LowerCast,
    LowerCCall,
    LowerConstant,
    LowerExtern,
    LowerIntrinsicCall,
    LowerLoad,
    LowerMaskedLoad,
    LowerMaskedStore,
    LowerPack,
    LowerPrefetch,
    LowerPrimitive,
    LowerShuffle,
    LowerStore,
)
from .rewriter import LLVMRewriter


@dataclass(frozen=True)
class AffineToLLVM(StagePass):
    """The plans stay as they are, for `plan-to-llvm`."""

    name = "affine-to-llvm"
    stages = ("affine",)
    leaves = "llvm"
    patterns: ClassVar = (
        *(LowerKernel(), LowerAffineFor(), LowerScfFor(), LowerIf(), LowerCheck()),
        *(LowerApply(), LowerLoad(), LowerStore(), LowerPrefetch()),
        *(LowerMaskedLoad(), LowerMaskedStore()),
        *(LowerConstant(), LowerCast(), LowerPrimitive(), LowerPack(), LowerShuffle()),
        *(LowerCCall(), LowerExtern(), LowerIntrinsicCall()),
    )

    def run(self, module: ModuleOp) -> None:
        builder = ModuleBuilder(targets.of_module(module))
        for name, kernel in plan.kernels(module).items():
            try:
                LLVMRewriter(self.patterns, kernel, builder).convert(kernel)
            except Error as error:
                raise Error(f"kernel @{name}: {error}") from None
            module.body.block.detach_op(kernel)
        module.body.block.add_ops(builder.symbols.values())
