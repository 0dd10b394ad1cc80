"""The records of a launch table that its caller reads. `lowering/launch_table.py` has the others.

They are part of the format of a library.
"""

from enum import IntEnum


class Head(IntEnum):
    """A field that is named FIRST is a position, in words from the start of the program."""

    LAUNCH_COUNT = 0
    ARENA_BYTES = 1
    SCRATCH_BYTES = 2
    WEIGHTS = 3  # The address that the positions of constants count from.
    INPUT_COUNT = 4
    OUTPUT_COUNT = 5
    FIRST_PORT = 6
    STEP_COUNT = 7  # Of those that measure a call.
    FIRST_STEP = 8  # And so the length of a copy.
    LATE_STEP_COUNT = 9
    # A run may also refuse the inputs' own sizes, in a region. Those statuses come before this.
    DATA_STATUS = 10
    ORIGINAL = 11  # In a copy, the address of the program, which has the steps.
    THREADS = 12
    # A run pauses when a slot is too small. The caller gives it new memory, with the bytes to keep.
    WANTED_SLOT = 13
    WANTED_BYTES = 14
    KEPT_BYTES = 15
    # The seed and the call's number, as 64 bits each: four words, where those are narrow.
    SEED = 16
    SEED_1 = 17
    SEED_2 = 18
    SEED_3 = 19


class Slot(IntEnum):
    ADDRESS = 0
    CAPACITY = 1
    STRIDE = 2  # From one thread's part to the next's.


class Port(IntEnum):
    BYTES = 0
    RANK = 1
    FIRST_EXTENT = 2
    SLOT = 3  # The position of the slot that holds an output, if the data decides its shape.


class Tally(IntEnum):
    """What a timed run adds up for each launch, in 64 bits each."""

    NANOSECONDS = 0
    RUNS = 1
    WORK = 2
    MACS = 3
