"""`stepwell-opt`: `xdsl-opt` with our dialects and passes."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import ModuleOp
from xdsl.targets import get_all_targets
from xdsl.transforms import get_all_passes
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from .. import __version__, pipeline, targets
from ..driver import printing
from ..errors import Error
from ..frontends import mlir, weights
from ..passes.staged import stage_of
from ..passes.verification import verify
from ..runtime.files import note_input, sparing_inputs
from . import plugins
from .status import exit_status, prepare_output
from .universe import factory

_SEPARATOR = "// -----"


class Opt(xDSLOptMain):
    version_format = f"stepwell-opt {__version__}, on xDSL {{xdsl_version}}"

    def register_all_dialects(self) -> None:
        """`setup_pipeline` does it, once plugins have defined their ops."""

    def register_all_frontends(self) -> None:
        """The input is always MLIR text."""

    def register_all_passes(self) -> None:
        self.available_passes = {name: factory(cls) for name, cls in pipeline.PASSES.items()}

    def register_all_targets(self) -> None:
        self.available_targets.update(get_all_targets())

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        self._arg_parser = arg_parser
        ours = arg_parser.add_argument_group("Stepwell", conflict_handler="resolve")
        ours.add_argument(
            "-t", "--target", dest="cpu", metavar="NAME", help="the CPU to compile for"
        )
        arg_parser.set_defaults(target="mlir")  # To xDSL, that is the format of the output.
        ours.add_argument("--check", action="store_true", help="name a pass that changes results")
        ours.add_argument(
            "--plugin",
            action="append",
            default=[],
            type=Path,
            metavar="FILE",
            help="a Python file that defines ops, passes or schedules",
        )

    def setup_pipeline(self) -> None:
        added = {cls.name: factory(cls) for cls in plugins.load(self.args.plugin)}
        self._users = set(added)
        self.available_passes = get_all_passes() | self.available_passes | added
        self.ctx = pipeline.context()
        self.ctx.allow_unregistered = self.args.allow_unregistered_dialect
        for name, dialect in get_all_dialects().items():
            if name not in self.ctx.registered_dialect_names:
                self.ctx.register_dialect(name, dialect)
        try:
            super().setup_pipeline()  # type: ignore[no-untyped-call]
        except (ValueError, ArgSpecParseError) as error:
            self._arg_parser.error(str(error))

    def run(self) -> None:
        path = None if self.args.input_file in (None, "-") else Path(self.args.input_file)
        label = str(path or "stdin")
        for source in path or Path("/dev/stdin"), *self.args.plugin:
            note_input(source)
        with path.open("rb") if path else nullcontext(sys.stdin.buffer) as file:
            text = mlir.decode(mlir.contents(file, label), label)
        pieces, modules, line = [], [], 0
        for chunk in text.split(_SEPARATOR) if self.args.split_input_file else [text]:
            try:
                modules.append(self._transformed("\n" * line + chunk, label, path))
                pieces.append(self._printed(modules[-1]))
            except (ParseError, DiagnosticException, Error) as error:
                pieces.append(self._diagnostic(error, label))
            line += chunk.count("\n")
        result = f"{_SEPARATOR}\n".join(pieces)
        if self.args.output_file in (None, "-"):
            sys.stdout.write(result)
        else:
            printing.write(Path(self.args.output_file), result, modules)

    def _transformed(self, text: str, label: str, path: Path | None) -> ModuleOp:
        module = mlir.parse(text, label, self.ctx)
        missing = [constant for constant in weights.constants(module) if not constant.is_loaded]
        if missing and path and (stored := weights.find(path)):  # Many passes need no values.
            weights.load(stored, missing)
        if self.args.cpu:
            targets.attach(module, self.args.cpu)
        if not self.args.disable_verify:
            verify(module)
        self.apply_passes(module)
        return module

    def apply_passes(self, prog: ModuleOp) -> None:
        """By the pipeline's own runner, so with the checks that `compile` puts around a pass."""
        passes, between = self.pipeline.passes, self.pipeline.callback
        assert between is not None
        between(None, prog, next(iter(passes), None))
        for pass_, following in zip(passes, (*passes[1:], None), strict=False):
            step = pipeline.Step(pass_, stage_of(prog), is_users=pass_.name in self._users)
            verifies = not self.args.disable_verify
            pipeline.run(prog, [step], self.ctx, verifies=verifies, compares=self.args.check)
            between(pass_, prog, following)

    def _printed(self, module: ModuleOp) -> str:
        args = self.args
        styles = args.print_op_generic, args.print_no_properties, args.print_debuginfo
        if any(styles) or args.syntax_highlight:
            return self.output_resulting_program(module)
        return mlir.printed(module)

    def _diagnostic(self, error: Exception, label: str) -> str:
        """What to print for an error that the flags expect. Any other is raised as `Error`."""
        if self.args.verify_diagnostics or self.args.parsing_diagnostics:
            return f"{error}\n"
        with mlir.labelled(label):
            raise Error(mlir.explain(error) if isinstance(error, ParseError) else str(error))


def main(arguments: Sequence[str] | None = None) -> int:
    description = "Parse Stepwell's IR, run passes on it, and print it."
    prepare_output()
    with sparing_inputs():
        return exit_status("stepwell-opt", lambda: Opt(description, arguments).run())


if __name__ == "__main__":
    sys.exit(main())
