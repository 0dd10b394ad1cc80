"""Runs compiled code with its tensors and its workspace against pages that cannot be touched."""

import ctypes
import itertools
import mmap
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

from isolating import WrongResult
from stepwell.runtime import executable as executables
from stepwell.runtime import flow, store
from stepwell.runtime.rounding import round_up
from stepwell.runtime.system import ALIGNMENT

_PAGE = mmap.PAGESIZE
_LIBC = ctypes.CDLL(None)
_TASK = ctypes.CFUNCTYPE(ctypes.c_ssize_t, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_ssize_t)


def guarded(shape, dtype, at_end, poison):
    """An array full of the byte `poison`, with a guard page just after or just before it."""
    size = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
    room = round_up(size, _PAGE)
    block = np.frombuffer(mmap.mmap(-1, room + 2 * _PAGE), np.uint8)
    block[:] = poison
    for start in 0, _PAGE + room:
        assert _LIBC.mprotect(ctypes.c_void_p(block.ctypes.data + start), _PAGE, 0) == 0
    return np.ndarray(shape, dtype, block, _PAGE + (room - size) * at_end)


def copy(array, at_end, poison=0xFF):
    made = guarded(array.shape, array.dtype, at_end, poison)
    made[...] = array
    return made


@contextmanager
def workspaces(at_end, poison):
    """Within this, the memory that a call takes for itself is guarded."""

    def allocate(size, **_):
        return guarded([round_up(size, ALIGNMENT)], "uint8", at_end, poison)[:size]

    with ExitStack() as stack:
        for module in executables, flow, store:
            stack.enter_context(mock.patch.object(module, "allocate", allocate))
        yield


def run(executable, inputs, *, at_end, poison, threads):
    """The outputs. `threads` is at most what the executable was built for."""
    copies = [copy(array, at_end, poison) for array in inputs]
    summary = executable.summary.at([array.shape for array in inputs])
    outputs = [guarded(port.shape, port.dtype, at_end, poison) for port in summary.outputs]
    if isinstance(executable, executables.Jitted):
        threads = min(threads, executable.threads)
        size = summary.arena_bytes + threads * summary.scratch_bytes
        frames = executables.Frames(size, len(inputs), len(outputs))
        workspace = guarded([size], "uint8", at_end, poison)
        with (
            mock.patch.object(executables, "allocate", lambda size: workspace),
            mock.patch.multiple(executable, _frames=frames, threads=threads),
        ):
            executable.run(copies, outputs)
    else:
        executable.run(copies, outputs)
    for after, array in zip(copies, inputs, strict=True):
        assert after.tobytes() == array.tobytes(), "an input was changed"
    return outputs


def replay(executable, inputs, *, at_end, poison, parts):
    """The outputs, with each buffer of each launch guarded on its own, weights and scratch too.

    A launch's tasks run in `parts`, the last first. Threads may do that, but rarely do.
    """
    summary = executable.summary.at([array.shape for array in inputs])
    outputs = [guarded(port.shape, port.dtype, at_end, poison) for port in summary.outputs]
    arena = np.full(summary.arena_bytes, poison, np.uint8)
    weights = (executable.weights[w] for w in executable.program if w in executable.weights)

    def home(argument):
        if argument.space == "arena":
            return arena[argument.position :][: argument.bytes]
        if argument.space == "sizes":
            return np.array(argument.values, np.intp).view(np.uint8)
        if argument.space == "scratch":
            return np.full(argument.bytes, poison, np.uint8)
        ports = inputs if argument.space == "input" else outputs
        array = next(weights) if argument.space == "constant" else ports[argument.position]
        return array.reshape(-1).view(np.uint8)

    for launch in summary.launches:
        homes = [*map(home, launch.arguments)]
        buffers = [guarded(bytes_.shape, "uint8", at_end, poison) for bytes_ in homes]
        table = (ctypes.c_void_p * len(buffers))(*(buffer.ctypes.data for buffer in buffers))
        edges = sorted({launch.tasks * part // parts for part in range(parts + 1)})
        for begin, end in reversed([*itertools.pairwise(edges)]):
            for buffer, bytes_ in zip(buffers, homes, strict=True):
                buffer[:] = bytes_
            assert _TASK(executable.kernels[launch.kernel].address)(table, begin, end) == 0
            for argument, buffer, bytes_ in zip(launch.arguments, buffers, homes, strict=True):
                if argument.space in ("arena", "output"):
                    bytes_[:] = buffer
                elif argument.space != "scratch":
                    assert (buffer == bytes_).all(), "an input or a weight was changed"
    return outputs


def require_replays(executable, inputs, outputs):
    """The same bits, whatever memory held before and however the tasks are shared."""
    for at_end, parts in (False, 1), (True, 5):
        again = replay(executable, inputs, at_end=at_end, poison=0x5B, parts=parts)
        if any(a.tobytes() != b.tobytes() for a, b in zip(outputs, again, strict=True)):
            raise WrongResult(f"the result differs when the tasks run in {parts} parts")
