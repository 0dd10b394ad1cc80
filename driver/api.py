"""The two ways to a model's result: `compile`, and the reference that `evaluate` gives.

The compiler proper is imported late, since a model that is found in the cache does not need it.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .. import targets
from ..errors import Error, require
from ..locks import LOCK
from ..runtime.feeds import Array, dense, in_order
from ..runtime.files import is_stored
from ..runtime.flow import checked_seed
from ..runtime.model import Model, TensorSpec
from ..runtime.progress import compiling
from ..runtime.shapes import FIXED_IN_FILE, Shapes, fixed, narrow, still_open
from ..runtime.system import spare_imports_collection
from ..runtime.typical import checked_typical
from ..targets import Target
from . import recalled, workers
from .options import Options

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.passes import ModulePass

    from .sources import Imported
    from .specialise import CompiledModel

InputShapes = Mapping[str, Sequence[int | str | None]]


def compile(
    model: Any,
    *,
    shapes: InputShapes | Sequence[InputShapes] | None = None,
    params: Mapping[str, ArrayLike] | None = None,
    outputs: Sequence[str] | None = None,
    carry: Mapping[str, str] | None = None,
    target: str | Target = "host",
    threads: int | None = None,
    opt_level: int = 3,
    passes: Sequence["ModulePass"] = (),
    disabled_passes: Sequence[str] = (),
    tuning: str | os.PathLike[str] | None = None,
    typical: InputShapes | None = None,
    specialize: bool = True,
    check: bool = False,
    precision: str | None = None,
    signature: str | None = None,
    on: str | None = None,
) -> Model:
    """Compile a model, which is never modified.

    Args:
        model: The path or bytes of an ONNX, `.tflite`, `.pt2`, frozen GraphDef or `.mlir` file; a
            `ModelProto`, `ONNXProgram`, `ExportedProgram`, `GraphDef` or `ModuleOp`; or a builder
            expression, or a list of them.
        shapes: `{input name: shape}`, which closes those dimensions; or a list of such, all
            compiled now. For what stays open, one compile serves every size.
        params: `{input name: array}`, for inputs to bind as constants.
        outputs: The names of the tensors to return, intermediate ones too.
        carry: `{output: input}`, for the values that `Model.stream` hands from one call to the
            next. A `*` in both names stands for any text.
        target: A name that `stepwell targets` lists, or a `Target`.
        threads: By default, the cores that this process may use.
        opt_level: 0 is plain loops; 1 folds and fuses; 2 adds layouts, tiles, vectors and threads;
            3 adds rewrites that change float rounding.
        passes: Your own graph passes.
        disabled_passes: The names of built-in passes to leave out. Level 0's are needed.
        tuning: The path of a log that `stepwell tune` wrote.
        typical: `{input name: shape}`, the sizes that the schedules of open code are chosen for.
            By default they are near those of the first call.
        specialize: If false, all compiling is done now, and no call compiles.
        check: Evaluate the model after each pass, and name the one that changes its result.
        precision: "float16" or "bfloat16" lets layers multiply in that type, on a CPU that does so
            faster, and "float32" forbids it. By default it is the type of the model's own layers.
        signature: The signature of a `.tflite` file to compile, under its own names for the inputs
            and the outputs. By default it is the first subgraph, under its tensors' names.
        on: A device, as `ssh` names it. Calls run there, and by default `target` is its CPU and
            `threads` its cores.
    """
    options = Options(
        target, threads, opt_level, passes, tuning, check, precision, on, disabled_passes
    )
    is_on_disk = is_stored(model)

    def read(
        source: Any, shapes: Any, outputs: Any, typical: Any, specialize: bool, carry: Any
    ) -> "CompiledModel":
        from . import sources

        arguments = (
            sources.read(source, signature, options.target),
            shapes,
            params,
            outputs,
            options,
            typical,
            specialize,
        )
        return uncompiled(*arguments, is_on_disk, carry)

    # The lock covers the late imports too, which a fork must not cut in two.
    with LOCK, compiling(str(model) if is_on_disk else "the model"), workers.shared() as children:

        def on_miss() -> None:
            """Workers import the compiler while this process imports it, and reads the model."""
            is_large = is_on_disk and Path(model).stat().st_size > workers.WORTH_BYTES
            if is_large and not on and targets.runs_on_host(targets.lookup(target)):
                children.start()

        if is_on_disk and params is None:
            arguments = [shapes, outputs, typical, specialize, carry]
            found = recalled.cached(model, signature, arguments, options, read, on_miss)
            return found.carrying(carry) if isinstance(found, recalled.Recalled) else found
        on_miss()
        compiled = read(model, shapes, outputs, typical, specialize, carry)
        compiled.prepare()
    return compiled


def uncompiled(
    model: Any,
    shapes: Any,
    params: Any,
    outputs: Any,
    options: Options,
    typical: Any = None,
    specialize: bool = True,
    is_on_disk: bool = False,
    carry: Any = None,
) -> "CompiledModel":
    """What `compile` returns, before it has generated any code.

    `is_on_disk` says that `model` was read from files. Nothing else may enter the disk cache.
    """
    from .devices.device import find
    from .sources import import_model
    from .specialise import CompiledModel

    spare_imports_collection()
    with LOCK:
        imported = import_model(model, params, outputs, carry)
    if imported.target is not None:
        chosen = targets.lookup(options.target)
        is_default = chosen.name == "host" or (options.on and chosen == find(options.on).target)
        if not is_default and chosen != imported.target:
            raise Error(f"{imported.label} is already scheduled for target {imported.target.name}")
        options = replace(options, target=imported.target)
    inputs, planned = _planned(imported, shapes)
    hints, is_on_disk = checked_typical(inputs, typical), is_on_disk and not params
    return CompiledModel(imported, inputs, planned, options, specialize, hints, is_on_disk)


def _planned(imported: "Imported", shapes: Any) -> tuple[Sequence[TensorSpec], list[Shapes]]:
    """The inputs that calls must match, and the sets of shapes to compile up front."""
    if not isinstance(shapes, list | tuple) or not shapes:
        inputs = narrow(imported.inputs, shapes or {}, FIXED_IN_FILE)
        return inputs, [] if (sizes := fixed(inputs)) is None else [sizes]
    planned: dict[Shapes, None] = {}
    for entry in shapes:
        inputs = narrow(imported.inputs, entry, FIXED_IN_FILE)
        if (sizes := fixed(inputs)) is None:
            raise still_open("each entry of `shapes`", inputs)
        planned[sizes] = None
    return imported.inputs, list(planned)


def evaluate(
    model: Any,
    feeds: Mapping[str, ArrayLike],
    *,
    outputs: Sequence[str] | None = None,
    seed: int = 0,
) -> dict[str, Array]:
    """The reference result: each op's definition, run by NumPy, with no rewrite and no code.

    Its random numbers are those of a model's first call after `model.seed(seed)`.
    """
    with LOCK:
        from .. import evaluator
        from .sources import import_model

        imported = import_model(model, outputs=outputs)
        module, arrays = module_for(imported, feeds)
    has_formulas = not any(op.dialect_name() == "plan" for op in module.walk())
    require(has_formulas, f"{imported.label}: only the graph and te stages can be evaluated")
    results = evaluator.evaluate_module(module, arrays, checked_seed(seed))
    return dict(zip(imported.output_names, results, strict=True))


def module_for(
    imported: "Imported", feeds: Mapping[str, ArrayLike]
) -> tuple["ModuleOp", list[Array]]:
    """The model's module for these feeds, and the feeds as it takes them."""
    from .variants import Variants

    specs = imported.inputs
    given = in_order([spec.name for spec in specs], (), feeds)
    arrays = [dense(s.name, v, np.dtype(s.dtype)) for s, v in zip(specs, given, strict=True)]
    sizes = tuple(array.shape for array in arrays)
    narrow(specs, {spec.name: shape for spec, shape in zip(specs, sizes, strict=True)})
    variants = Variants(imported, specs, {})
    return variants.for_call(sizes, arrays, lambda _, module: module, is_fixed=True), arrays
