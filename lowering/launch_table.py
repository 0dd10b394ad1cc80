"""The records that a model's runner reads, in LLVM or in C. Every field is one pointer-wide word.

A model is a *program*, a flat table: its head, its launches, then all their arguments. So the
code that runs it is the same for every model, and does not grow with the number of launches.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum

from ..runtime.summary import Summary


class Head(IntEnum):
    LAUNCH_COUNT = 0
    ARENA_BYTES = 1
    SCRATCH_BYTES = 2
    WEIGHTS = 3  # The address that the positions of constants count from.


class Launch(IntEnum):
    TASK_FUNCTION = 0  # (buffers, begin, end) -> 0, or 1 if a check failed
    TASKS = 1
    ARGUMENT_COUNT = 2
    FIRST_ARGUMENT = 3  # In words from the start of the program.


class Argument(IntEnum):
    SPACE = 0
    POSITION = 1  # A port's number, or else an offset in bytes.


class Run(IntEnum):
    """One call of a model. The first fields are the base addresses of the spaces."""

    INPUT = 0
    OUTPUT = 1
    CONSTANT = 2
    ARENA = 3
    SCRATCH = 4
    PROGRAM = 5
    THREADS = 6
    FLOAT_MODE = 7  # The caller's, which every part of a launch runs in.


def program(
    summary: Summary,
    task_functions: Mapping[str, int | str],
    weights: int | str,
    constant_offsets: Sequence[int | str],
) -> list[int | str]:
    """A model's table. An address is a number, or the name of a symbol."""
    words: list[int | str] = [len(summary.launches), summary.arena_bytes, summary.scratch_bytes]
    words.append(weights)
    start, arguments = len(Head) + len(Launch) * len(summary.launches), list[int | str]()
    for launch in summary.launches:
        function, count = task_functions[launch.kernel], len(launch.arguments)
        words += function, launch.tasks, count, start + len(arguments)
        for argument in launch.arguments:
            space, position = Run[argument.space.upper()], argument.position
            is_constant = space is Run.CONSTANT
            arguments += space.value, constant_offsets[position] if is_constant else position
    return words + arguments
