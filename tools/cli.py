"""The `stepwell` command's arguments. `commands` does the work, and is slower to import."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from .. import __version__
from ..runtime.files import sparing_inputs
from .status import exit_status

STAGES = ("graph", "te", "kernels", "loop", "affine", "llvm", "llvm-ir", "asm")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _plugin_option(parser: argparse.ArgumentParser, destination: str) -> None:
    parser.add_argument(
        "--plugin",
        dest=destination,
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="a Python file that defines ops, schedules or passes; its passes are run",
    )


def _model_options() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="an ONNX, .tflite, .pt2, GraphDef or .mlir file"
    )
    parser.add_argument("--signature", metavar="KEY", help="which one of a .tflite file to take")
    parser.add_argument("--target", default="host", help="as `stepwell targets` lists them")
    for flag, metavar, meaning in (
        ("--shape", "NAME=1x3x224x224", "compile for just this shape of an open input"),
        ("--typical", "NAME=1x128", "the shape that open code is scheduled for, and tried at"),
        ("--param", "NAME=FILE", "bind an input as a constant"),
        ("--tensor", "NAME", "return this tensor, in place of the model's outputs"),
    ):
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=meaning)
    parser.add_argument("-O", "--opt-level", type=int, choices=range(4), default=3)
    parser.add_argument(
        "--precision",
        choices=("float32", "float16", "bfloat16"),
        help="the type that layers may multiply in; by default, the model's own",
    )
    parser.add_argument("--check", action="store_true", help="name a pass that changes the result")
    _plugin_option(parser, "plugins")
    parser.set_defaults(threads=None, tuning=None, inputs=[], carry=[], output=None, trace=None)
    parser.set_defaults(on=None, plot=None)
    return parser


def _call_options() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument(
        "-i",
        "--input",
        dest="inputs",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="a .npy or .npz file. NAME= may be left out for one input, or a .npz of named arrays",
    )
    parser.add_argument("--threads", type=_count, metavar="N", help="default: the usable cores")
    return parser


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("stepwell", description="A neural-network compiler for CPUs.")
    parser.add_argument("--version", action="version", version=f"stepwell {__version__}")
    _plugin_option(parser, "first_plugins")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    model, call = _model_options(), _call_options()

    def command(name: str, does: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=does, description=does, parents=parents)

    run = command("run", "Run a model or an exported library.", model, call)
    run.add_argument("-o", "--output", type=Path, metavar="OUT.npz", help="default: print them")
    compile_ = command("compile", "Export a model, or print one of its stages.", model)
    compile_.add_argument("-o", "--output", type=Path, metavar="OUT", help=".so, .o, .c or .mlir")
    compile_.add_argument("--emit", choices=STAGES, help="write this stage, to OUT or the terminal")
    compile_.add_argument("--name", help="the prefix of the C symbols; default: OUT's stem")
    compile_.set_defaults(usage_error=compile_.error)
    bench = command("bench", "Measure a model's latency.", model, call)
    bench.add_argument("--against", choices=["onnxruntime", "litert"], help="also time this engine")
    bench.add_argument("--profile", action="store_true", help="print the table of kernels")
    bench.add_argument("--trace", type=Path, metavar="FILE", help="write a Chrome trace of a run")
    verify = command("verify", "Compare each layer with the reference.", model, call)
    for user in run, compile_, bench, verify:
        user.add_argument("--tuning", type=Path, metavar="LOG", help="a log from `stepwell tune`")
    tune = command("tune", "Search for faster schedules.", model, call)
    tune.add_argument("-o", "--output", type=Path, required=True, metavar="LOG", help="is resumed")
    tune.add_argument("--budget", type=float, default=120, metavar="SECONDS", help="default: 120")
    for user in run, compile_, bench, tune:
        meaning = "in a stream, this output is that input of the next call; * stands for any text"
        user.add_argument("--carry", action="append", default=[], metavar="OUT=IN", help=meaning)
    for user in run, bench, verify, tune:
        user.add_argument("--on", metavar="HOST", help="compile for this device, and run there")
    bench.add_argument("--plot", type=Path, metavar="FILE", help="draw time by layer, and roofline")
    quantize = command("quantize", "Write an int8 or 4-bit copy of a float ONNX file.", call)
    quantize.add_argument("model", type=Path, metavar="MODEL.onnx")
    quantize.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.onnx")
    meaning = "the most error of any output, as RMS difference over standard deviation"
    quantize.add_argument("--tolerance", type=float, metavar="T", help=f"{meaning}; default: 0.2")
    meaning = "below 8, only weights are quantised, by blocks, as suits language models"
    quantize.add_argument("--bits", type=int, choices=(4, 8), default=8, help=meaning)
    quantize.add_argument("--target", default="host", help="the CPU whose time is to be saved")
    info = command("info", "Describe a model or a library, without compiling it.")
    info.add_argument("model", type=Path, metavar="MODEL", help="a model or an exported library")
    info.add_argument("--signature", metavar="KEY", help="which one of a .tflite file to take")
    meaning = "count multiply-adds at this shape of an open input"
    info.add_argument("--shape", action="append", default=[], metavar="NAME=1x128", help=meaning)
    _plugin_option(info, "plugins")
    targets = command("targets", "List the targets and their features.")
    for user in bench, verify, quantize, info, targets:
        user.add_argument("--json", action="store_true", help="print JSON in place of the table")
    return parser


def main(words: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(words)
    if arguments.command == "compile" and not (arguments.output or arguments.emit):
        arguments.usage_error("give -o OUT, --emit STAGE, or both")
    command = import_module(f".commands.{arguments.command}", __package__)
    with sparing_inputs():
        return exit_status("stepwell", lambda: command.main(arguments))


if __name__ == "__main__":
    sys.exit(main())
