"""The `stepwell` command's arguments. `commands` does the work, and is slower to import."""

import argparse
import math
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from .. import __version__
from ..runtime.files import sparing_inputs
from ..samples.fitting import LAYOUTS, PIXELS, RESIZES
from .status import exit_status, prepare_output

STAGES = ("graph", "te", "kernels", "loop", "affine", "llvm", "llvm-ir", "asm")
_STATUS = "Exit status: 0 on success, 1 on failure, 2 for wrong usage, and 130 after Ctrl-C."
_SOURCES = "an ONNX, .tflite, .pt2, GraphDef or .mlir file"


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _figures(text: str) -> tuple[float, ...]:
    """Numbers with commas or spaces between, in any brackets that they were copied with."""
    try:
        figures = tuple(map(float, re.findall(r"[^\s,()\[\]]+", text)))
    except ValueError:
        figures = ()
    if len(figures) not in (1, 3) or not all(map(math.isfinite, figures)):
        raise argparse.ArgumentTypeError(f"{text!r} is not one number or three, as 0.5,0.4,0.4")
    return figures


def _tolerance(text: str) -> float:
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up, such as 0.2")


def _with_figures_joined(words: Sequence[str]) -> list[str]:
    """`--mean 1 2 3` as one word. With `nargs`, it would also swallow a MODEL that followed."""
    joined: list[str] = []
    for word in words:
        option, equals, _ = joined[-1].partition("=") if joined else ("", "", "")
        if option in ("--mean", "--std") and re.fullmatch(r"[-+.,eE0-9\s()\[\]]+", word):
            joined[-1] += f" {word}" if equals else f"={word}"
        else:
            joined.append(word)
    return joined


def _plugin_option(parser: argparse._ActionsContainer, destination: str) -> None:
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
    whole = argparse.ArgumentParser(add_help=False)
    meaning = f"{_SOURCES}; for run and bench, also an exported library"
    whole.add_argument("model", type=Path, metavar="MODEL", help=meaning)
    parser = whole.add_argument_group("compiling")
    parser.add_argument("--signature", metavar="KEY", help="which one of a .tflite file to take")
    parser.add_argument("--target", default="host", help="as `stepwell targets` lists them")
    for flag, metavar, meaning in (
        ("--shape", "NAME=1x3x224x224", "compile for just this shape of an open input"),
        ("--typical", "NAME=1x128", "the shape that open code is scheduled for, and tried at"),
        ("--param", "NAME=FILE", "bind an input as a constant"),
        ("--tensor", "NAME", "return this tensor, in place of the model's outputs"),
    ):
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=meaning)
    meaning = "from 0, plain loops, to the default of 3, which may change float rounding"
    parser.add_argument("-O", "--opt-level", type=int, choices=range(4), default=3, help=meaning)
    parser.add_argument(
        "--precision",
        choices=("float32", "float16", "bfloat16"),
        help="the type that layers may multiply in; by default, the model's own",
    )
    parser.add_argument("--check", action="store_true", help="name a pass that changes the result")
    _plugin_option(parser, "plugins")
    parser.set_defaults(threads=None, tuning=None, inputs=[], carry=[], output=None, trace=None)
    parser.set_defaults(on=None, plot=None)
    return whole


def _call_options() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument(
        "-i",
        "--input",
        dest="inputs",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="a .npy or .npz file, a photograph, sound, or a folder of them. It may be repeated. "
        "NAME= may be left out for one input, or a .npz of named arrays",
    )
    parser.add_argument("--threads", type=_count, metavar="N", help="default: the usable cores")
    photographs = parser.add_argument_group("photographs and sound")
    for flag, meaning in (
        ("--mean", "subtract this from the pixels: one number, or three as 0.485,0.456,0.406"),
        ("--std", "then divide them by this: one number, or three as 0.229,0.224,0.225"),
    ):
        photographs.add_argument(flag, type=_figures, metavar="R,G,B", help=meaning)
    for flag, choices, meaning in (
        (
            "--pixels",
            PIXELS,
            "their range before that; default: 0-1, or 0-255 if a figure is over 1",
        ),
        ("--resize", RESIZES, "for a photograph of other proportions; default: crop"),
        ("--layout", LAYOUTS, "where the channels are, if the input's shape does not show it"),
    ):
        photographs.add_argument(flag, type=str.lower, choices=choices, help=meaning)
    photographs.add_argument("--bgr", action="store_true", help="the model takes blue first")
    meaning = "the model's sample rate; default: 16000"
    photographs.add_argument("--rate", type=_count, metavar="HZ", help=meaning)
    return parser


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "stepwell",
        description="A neural-network compiler for CPUs.",
        epilog=f"`stepwell COMMAND --help` lists a command's options. {_STATUS}",
    )
    parser.add_argument("--version", action="version", version=f"stepwell {__version__}")
    _plugin_option(parser, "first_plugins")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    model, call = _model_options(), _call_options()

    def command(name: str, does: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        own = commands.add_parser(
            name, help=does, description=does, epilog=_STATUS, parents=parents
        )
        own.set_defaults(usage_error=own.error)
        return own

    run = command("run", "Run a model or an exported library.", model, call)
    run.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="OUT.npz",
        help="write the outputs, stacked if there are several samples; default: print them",
    )
    run.add_argument("--top", type=_count, metavar="K", help="print a classifier's K best classes")
    meaning = "the classes' names, one on each line or as JSON; implies --top 5"
    run.add_argument("--labels", type=Path, metavar="FILE", help=meaning)
    compile_ = command("compile", "Export a model, or print one of its stages.", model)
    meaning = ".so, .dll, .dylib, .o, .c or .mlir"
    compile_.add_argument("-o", "--output", type=Path, metavar="OUT", help=meaning)
    meaning = "linux, musl, windows or macos; default: the target's, or that of OUT's suffix"
    compile_.add_argument("--system", help=meaning)
    compile_.add_argument("--emit", choices=STAGES, help="write this stage, to OUT or the terminal")
    compile_.add_argument("--name", help="the prefix of the C symbols; default: OUT's stem")
    bench = command("bench", "Measure a model's latency.", model, call)
    bench.add_argument("--against", choices=["onnxruntime", "litert"], help="also time this engine")
    bench.add_argument("--profile", action="store_true", help="list the layers, slowest first")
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
    compile_.add_argument("--on", metavar="HOST", help="compile for this device's CPU")
    bench.add_argument("--plot", type=Path, metavar="FILE", help="draw time by layer, and roofline")
    quantize = command("quantize", "Write an int8 or 4-bit copy of a float ONNX file.", call)
    quantize.add_argument("model", type=Path, metavar="MODEL.onnx", help="a float ONNX file")
    quantize.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT.onnx", help="the file to write"
    )
    meaning = "the most error of any output, as RMS difference over standard deviation"
    quantize.add_argument(
        "--tolerance", type=_tolerance, metavar="T", help=f"{meaning}; default: 0.2"
    )
    meaning = "below 8, only weights are quantised, by blocks, as suits language models"
    quantize.add_argument("--bits", type=int, choices=(4, 8), default=8, help=meaning)
    compare = command("compare", "Measure how far two models' results are apart, and where.", call)
    compare.add_argument(
        "first", type=Path, metavar="A", help="the reference: a model or a library"
    )
    compare.add_argument("second", type=Path, metavar="B", help="the one that is judged by it")
    meaning = "fail past this error of any output, as RMS difference over standard deviation"
    compare.add_argument(
        "--tolerance", type=_tolerance, default=0.2, metavar="T", help=f"{meaning}; default: 0.2"
    )
    compare.add_argument("--plot", type=Path, metavar="FILE", help="draw the error by layer")
    _plugin_option(compare, "plugins")
    for user in quantize, compare:
        meaning = "measure the error of this tensor, in place of the outputs'"
        user.add_argument("--tensor", action="append", default=[], metavar="NAME", help=meaning)
        meaning = "fit photographs and sound to this shape of an open input"
        user.add_argument(
            "--shape", action="append", default=[], metavar="NAME=SHAPE", help=meaning
        )
    info = command("info", "Describe a model or a library, without compiling it.")
    info.add_argument("model", type=Path, metavar="MODEL", help="a model or an exported library")
    for user in compare, info:
        user.add_argument("--signature", metavar="KEY", help="which one of a .tflite file to take")
    meaning = "count multiply-adds at this shape of an open input"
    info.add_argument("--shape", action="append", default=[], metavar="NAME=1x128", help=meaning)
    _plugin_option(info, "plugins")
    targets = command("targets", "List the targets and their features.")
    for user in run, bench, verify, quantize, compare, info, targets:
        user.add_argument("--json", action="store_true", help="print JSON in place of the table")
    return parser


def main(words: Sequence[str] | None = None) -> int:
    prepare_output()
    arguments, others = _parser().parse_known_args(
        _with_figures_joined(sys.argv[1:] if words is None else words)
    )
    if others:  # The shell makes several words of `-i *.jpg`.
        if not getattr(arguments, "inputs", None) or any(word.startswith("-") for word in others):
            arguments.usage_error(f"unrecognized arguments: {' '.join(others)}")
        arguments.inputs += others
    calibrates = arguments.command == "quantize" and arguments.bits == 8
    if (calibrates or arguments.command == "compare") and not arguments.inputs:
        arguments.usage_error("give samples of the model's real inputs, with -i")
    if arguments.command == "compile" and not (arguments.output or arguments.emit):
        arguments.usage_error("give -o OUT, --emit STAGE, or both")
    command = import_module(f".commands.{arguments.command}", __package__)
    with sparing_inputs():
        return exit_status("stepwell", lambda: command.main(arguments))


if __name__ == "__main__":
    sys.exit(main())
