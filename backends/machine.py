"""LLVM, through llvmlite: from the LLVM dialect to assembly and object files."""

from functools import cache, lru_cache

from llvmlite import binding
from xdsl.dialects.builtin import ModuleOp

from ..dialects import foreign
from ..errors import Error, require
from ..targets import Target
from . import trial
from .llvm_ir import to_llvm_ir


class _PassManager(binding.ModulePassManager):  # type: ignore[misc]
    """llvmlite's own is never freed: the order of its bases hides this method."""

    _dispose = binding.NewPassManager._dispose


@cache
def initialise() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


@lru_cache(maxsize=32)
def _machine(target: Target) -> binding.TargetMachine:
    """The baseline CPU with the target's features. `target.cpu` only tunes the code."""
    require(target.architecture != "c", "target c is printed as C, and has no LLVM stage")
    initialise()
    # 32-bit ARM's older scheduler gathers a loop's loads at its top, and then spills them.
    extra = ["use-misched"] if target.architecture == "arm" else []
    # No constants among the code. LLVM 22 may put them inside a predicated block, and then abort.
    extra += ["execute-only"] if target.has("mve") else []
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu="x86-64" if target.architecture == "x86_64" else "generic",
        features=",".join(f"+{feature}" for feature in [*sorted(target.features), *extra]),
        opt=2,
        reloc=target.system.relocation,
        codemodel="small",
    )


def optimised(module: ModuleOp, target: Target) -> binding.ModuleRef:
    """The module in LLVM, tidied. Its loops are already scheduled, so no pass touches them."""
    machine = _machine(target)
    text = f'target datalayout = "{machine.target_data}"\n{to_llvm_ir(module, target)}'
    trial.require_selectable(text, foreign.unproven(module), target)
    return _tidied(text, machine)


def try_out(text: str, target: Target) -> None:
    """In a process of its own: compile LLVM IR, or exit with the reason."""
    try:
        _machine(target).emit_object(_tidied(text, _machine(target)))
    except Error as error:
        raise SystemExit(str(error)) from None


def _tidied(text: str, machine: binding.TargetMachine) -> binding.ModuleRef:
    try:
        parsed = binding.parse_assembly(text, binding.create_context())
        parsed.verify()
    except RuntimeError as error:
        raise Error(f"LLVM refuses the generated code: {str(error).strip()}") from None
    passes = _PassManager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    return parsed


def assembly(module: ModuleOp, target: Target) -> str:
    return str(_machine(target).emit_assembly(optimised(module, target)))


def object_code(module: ModuleOp, target: Target) -> bytes:
    """An object in the format of the target's system. Its weights, if any, are only reserved."""
    return bytes(_machine(target).emit_object(optimised(module, target)))
