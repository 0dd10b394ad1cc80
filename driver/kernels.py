"""The kernel as the unit of compiling: each is found by its digest, or compiled by itself."""

import base64
import gc
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from typing import Any

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import IndexType, ModuleOp
from xdsl.ir import Attribute, Region

from .. import pipeline, targets
from ..backends import c_functions, jit, machine, symbols
from ..dialects import foreign, plan
from ..dialects.records import OpRecord, record_op, restore_op
from ..dialects.te.reading import buffer_type
from ..errors import require
from ..lowering import plan_to_llvm
from ..lowering.llvm_builder import ModuleBuilder
from ..passes.kernel_digest import digest
from ..passes.staged import stage_of
from ..runtime import system
from ..runtime.abi import MEASURE
from ..runtime.formats import read_object
from ..runtime.progress import report
from ..targets import Target
from ..targets.detect import in_this_process
from .cache import keys, plain, store
from .workers import WORTH_KERNELS, Workers

# A kernel holds a few pages of memory. One that is evicted lives on while an executable uses it.
CACHED_KERNELS = 1024


@dataclass(frozen=True)
class Compiled:
    """Object code that defines `symbol`. `needs` are known if the kernel's loops were made here."""

    code: bytes
    symbol: str
    needs: plan.Needs | None = None
    callees: dict[str, foreign.Callee] = field(default_factory=dict)


@dataclass(frozen=True)
class Loaded:
    function: jit.Function
    needs: plan.Needs | None


# By digest and target, the longest unused first.
_loaded: OrderedDict[tuple[str, Target], Loaded] = OrderedDict()
_c_addresses: dict[str, int] = {}


def compile_kernel(kernel: func.FuncOp, target: Target, verifies: bool = False) -> Compiled:
    """Run the rest of the pipeline on a detached function, which this uses up."""
    name, module = kernel.sym_name.data, ModuleOp([kernel])
    targets.attach(module, target)
    start = stage_of(module)
    require(start not in ("graph", "te"), f"kernel @{name} must end in te.store")
    *to_affine, to_llvm, _ = pipeline.cut(_steps(), start, "llvm")
    pipeline.run(module, to_affine, verifies=verifies)
    needs, buffer_count = plan.Needs.of(kernel), len(kernel.function_type.inputs) - 2
    pipeline.run(module, [to_llvm], verifies=verifies)
    builder = ModuleBuilder(target)
    symbol = plan_to_llvm.add_task_function(builder, name, buffer_count, "external")
    module.body.block.add_op(builder.symbols[symbol])
    return Compiled(machine.object_code(module, target), symbol, needs, foreign.declared(module))


def compile_record(record: OpRecord, target: Target, verifies: bool) -> Compiled:
    """What a worker runs."""
    kernel = restore_op(record, _context(), [])
    assert isinstance(kernel, func.FuncOp)
    return compile_kernel(kernel, target, verifies)


@cache
def _steps() -> list[pipeline.Step]:
    return pipeline.steps()


@cache
def _context() -> Context:
    return pipeline.context()


@dataclass(frozen=True)
class _Entry:
    """A kernel of the module. It keeps `inputs`, since compiling uses the function up."""

    function: func.FuncOp
    inputs: list[Attribute]
    digest: str

    def declaration(self, needs: plan.Needs | None) -> func.FuncOp:
        """With the signature that the kernel has once it has loops."""
        inputs = list(map(buffer_type, self.inputs))
        if needs is not None and IndexType() not in inputs:
            inputs += [each.buffer.type for each in needs.buffers({})]
            inputs += IndexType(), IndexType()
        declaration = func.FuncOp(self.function.sym_name.data, (inputs, ()), Region(), "private")
        if needs is not None:
            needs.attach(declaration)
        return declaration


class Batch:
    """The kernels of one module: `begin`, then any other work, then `finish`."""

    def __init__(self, module: ModuleOp, workers: Workers, uses_disk: bool, verifies: bool) -> None:
        self._module, self._target = module, in_this_process(targets.of_module(module))
        self._workers, self._uses_disk, self._verifies = workers, uses_disk, verifies
        self._start = time.perf_counter()
        self._entries: dict[str, _Entry] = {}
        self._code: dict[str, Loaded] = {}  # By digest.
        self._missing: list[_Entry] = []
        self._unstored: dict[tuple[str, Target], Compiled] = {}

    def begin(self) -> None:
        """Look each kernel up, and set the workers going on those that no cache holds."""
        launched = {launch.callee_name for launch, _ in plan.launches(self._module)}
        for name, function in plan.kernels(self._module).items():
            if name in launched:
                self._module.body.block.detach_op(function)
                key, inputs = digest(function), list(function.function_type.inputs)
                self._entries[name] = _Entry(function, inputs, key)
        for key, entry in {entry.digest: entry for entry in self._entries.values()}.items():
            if found := self._find(key):
                self._code[key] = found
            else:
                self._missing.append(entry)
        # The largest first, so that no process is left with a long one at the end.
        self._missing.sort(key=lambda entry: -len(list(entry.function.walk())))
        if len(self._missing) >= WORTH_KERNELS:
            self._workers.start()
        records = (record_op(entry.function, {}) for entry in self._missing)
        self._workers.offer(compile_record, ((r, self._target, self._verifies) for r in records))

    def _find(self, key: str) -> Loaded | None:
        if found := _loaded.get((key, self._target)):
            return found
        stored = _read(key, self._target) if self._uses_disk else None
        return None if stored is None else Loaded(_link(stored, self._target), stored.needs)

    def interpreter(self) -> jit.Function:
        """What walks any model's launches, with the thread pool."""
        return self._support(plan_to_llvm.EXECUTE, plan_to_llvm.add_interpreter)

    def measure(self) -> jit.Function:
        """What runs any model's size program."""
        key = MEASURE, targets.host()
        if key not in _loaded:
            _loaded[key] = Loaded(self._support(MEASURE, plan_to_llvm.add_measure), None)
        return _loaded[key].function

    def _support(self, symbol: str, add: Callable[[ModuleBuilder, str], None]) -> jit.Function:
        """Code that is the same for every model. It is stored as a kernel is."""
        host = targets.host()
        compiled = _read(symbol, host) if self._uses_disk else None
        if compiled is None:
            add(builder := ModuleBuilder(host), "external")
            code = machine.object_code(ModuleOp(list(builder.symbols.values())), host)
            compiled = self._unstored[symbol, host] = Compiled(code, symbol)
        return _link(compiled, host)

    def finish(self) -> dict[str, jit.Function]:
        """Each kernel's code, by name. In the module, a declaration takes the place of each."""
        for entry, compiled in zip(self._missing, self._compile_missing(), strict=True):
            self._code[entry.digest] = Loaded(_link(compiled, self._target), compiled.needs)
            self._unstored[entry.digest, self._target] = compiled
        if self._uses_disk and time.perf_counter() - self._start >= store.WORTH_STORING_SECONDS:
            _write(self._unstored)
        for entry in self._entries.values():
            loaded = self._code[entry.digest]
            self._module.body.block.add_op(entry.declaration(loaded.needs))
            _loaded[entry.digest, self._target] = loaded
            _loaded.move_to_end((entry.digest, self._target))
        while len(_loaded) > CACHED_KERNELS:
            _loaded.popitem(last=False)
        return {name: self._code[entry.digest].function for name, entry in self._entries.items()}

    def _compile_missing(self) -> list[Compiled]:
        """This process works until a worker is ready, and later on what the workers failed at."""
        done: dict[int, Compiled] = {}

        def report_taken(count: int) -> None:
            report(f"kernel {count} of {len(self._missing)}")

        def compile_here(number: int) -> None:
            report_taken(number + 1)
            done[number] = compile_kernel(
                self._missing[number].function, self._target, self._verifies
            )
            gc.collect(0)  # So that the next kernel's IR reuses this one's memory.

        numbers = range(len(self._missing))
        for number in takewhile(self._workers.claim, numbers):
            compile_here(number)
        if len(done) < len(numbers):
            done |= self._workers.results(report_taken)
        self._workers.stop()
        for number in numbers:
            if number not in done:
                compile_here(number)
        return [done[number] for number in numbers]


def _link(compiled: Compiled, target: Target) -> jit.Function:
    """A symbol of a user's C function is a digest, so each is built once."""
    callees = compiled.callees
    if new := {symbol: callee for symbol, callee in callees.items() if symbol not in _c_addresses}:
        with c_functions.library(new, target) as library:
            _c_addresses.update(system.library_addresses(library, new))
    undefined = read_object(compiled.code).undefined_symbols() - callees.keys()
    symbols.require_known(undefined, target.system)
    imports = {name: system.function_address(name) for name in undefined}
    imports |= {symbol: _c_addresses[symbol] for symbol in callees}
    return jit.Function(compiled.code, compiled.symbol, imports)


def _read(key: str, target: Target) -> Compiled | None:
    def decoded(record: Any, file: object) -> Compiled:
        code, symbol, needs = record
        if needs is not None:
            needs = plan.Needs(*plain.decoded(needs))
        return Compiled(base64.b64decode(code), symbol, needs)

    name = keys.kernel_key(key, target)
    return store.read(name, decoded, store.KERNEL) if name else None


def _write(made: Mapping[tuple[str, Target], Compiled]) -> None:
    records = {
        name: (
            base64.b64encode(each.code).decode(),
            each.symbol,
            each.needs and plain.encoded(each.needs),
        )
        for (key, target), each in made.items()
        if not each.callees and (name := keys.kernel_key(key, target))
    }
    if records and keys.is_unedited():
        store.write_kernels(records)
