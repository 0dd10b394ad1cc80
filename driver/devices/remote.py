"""A library in a driver, be that under an emulator or on a device."""

import hashlib
import math
import statistics
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ...backends.driver import Request
from ...errors import Error, require
from ...runtime import abi, latency
from ...runtime.executable import Arrays, Executable, Outputs
from ...runtime.feeds import Code, Shapes
from ...runtime.flow import Calls
from ...runtime.image import Image
from ...runtime.measuring import Refused, measurer, require_shapes, tensors
from ...runtime.summary import Summary
from ...runtime.table import Tally
from .layout import Layout, words
from .session import Session, number

# Between requests the cores idle and the workers sleep, so a tally follows this much of calls.
_WARM_SECONDS = 0.01
_SAME_INPUTS = -1


class Remote:
    """`model` is the summary, if the library has just been built from it."""

    def __init__(
        self, session: Session, image: Image, threads: int, model: Summary | None = None
    ) -> None:
        ports = model or image
        self.inputs, self.outputs, self.carried = ports.inputs, ports.outputs, ports.carried
        self.threads, self._image, self.metadata = threads, image, image.metadata
        self._session, self._layout = session, Layout(image)
        self._measured = measurer(self._measure, 0, self.inputs, self.outputs, str)
        self._data_status = 0

    def contents(self) -> bytes:
        return bytes(self._image.data)

    def at(self, shapes: Shapes) -> Code:
        require_shapes(self.inputs, shapes)
        return self.run, self._measured(shapes).outputs if self._image.is_measured else self.outputs

    def _measure(self, table: object, inputs: Any, outputs: Any) -> str:
        """Why the shapes are refused, if they are."""
        with self._session.lock:
            head = words(self._session.handle(self._layout), len(self.outputs), len(self.inputs))
            status, text, found, data = self._session.ask(Request.MEASURE, head, bytes(inputs))
        if number(status):
            return text.decode(errors="replace")
        self._data_status = number(data)
        if found:
            memoryview(outputs).cast("B")[:] = found
        return ""

    def run(self, inputs: Arrays, outputs: Outputs, calls: Calls | None = None) -> None:
        _, _, *parts = self._call(inputs, calls)
        for index, (extents, data) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
            array, shape = outputs[index], tuple(np.frombuffer(extents, np.int64).tolist())
            if self._image.is_measured and shape != array.shape:
                array = outputs[index] = np.empty(shape, array.dtype)
            array[...] = np.ndarray(array.shape, array.dtype, data)

    def latency(self, inputs: Arrays, calls: Calls | None = None) -> latency.Latency:
        """By the driver's own clock, in blocks as `latencies` has them."""
        name, medians = self._session.cpu_name(), []
        for _ in range(latency.ROUNDS):
            times = self._call(inputs, calls, 1 + latency.LEAST_CALLS, latency.BLOCK_SECONDS)[0]
            medians.append(statistics.median(np.frombuffer(times, np.int64)[1:].tolist()))
        return latency.Latency(min(medians) / 1e9, name, self.threads)

    def _call(
        self,
        inputs: Arrays,
        calls: Calls | None,
        least_calls: int = 0,
        least_seconds: float = 0,
        launches: int = 0,
    ) -> list[bytearray]:
        """With `least_calls` it is timed, and gives no outputs."""
        image, session, calls = self._image, self._session, calls or Calls(0)
        settings = [min(self.threads, abi.MAX_THREADS), image.is_measured, image.has_flow]
        settings += *calls.next(), least_calls, round(least_seconds * 1e9), launches
        settings.append(len(self.outputs))
        for port in self.outputs:
            itemsize = np.dtype(port.dtype).itemsize
            if image.is_measured:
                settings += len(port.shape), itemsize
            else:
                settings += 0, itemsize * math.prod(cast(tuple[int, ...], port.shape))
        given = [words(len(inputs))]
        for array in inputs:
            given += bytes(tensors([array.shape])), words(array.nbytes), array.tobytes()
        digest = hashlib.sha256(b"".join(given)).digest()
        with session.lock:
            head = words(session.handle(self._layout), *settings)
            fields = [words(_SAME_INPUTS)] if digest == session.inputs_digest else given
            watch = watcher(calls) if image.has_flow else None
            session.inputs_digest = b""  # Ctrl-C may come on either side of the request.
            status, text, *parts = session.ask(Request.CALL, head, *fields, on_tick=watch)
            session.inputs_digest = digest
        if number(status):
            raise self._failure(number(status))(text.decode(errors="replace"))
        return parts

    def _failure(self, status: int) -> type[Error]:
        return Error


def watcher(calls: Calls) -> Callable[[], None]:
    """What raises once the calls have been interrupted."""
    before = calls.interruptions
    return lambda: require(calls.interruptions == before, abi.INTERRUPTED_TEXT)


class RemoteExecutable(Remote, Executable):
    """A library that was built from a module in this process."""

    def __init__(self, session: Session, image: Image, threads: int, summary: Summary) -> None:
        super().__init__(session, image, threads, summary)
        self.summary = summary

    def _failure(self, status: int) -> type[Error]:
        return (
            Refused if abi.first_input_status(self.summary) <= status < self._data_status else Error
        )

    def tally(self, inputs: Arrays, outputs: Outputs) -> NDArray[np.int64]:
        """The outputs stay where they are computed."""
        if not self._layout.entries["tally"]:
            return super().tally(inputs, outputs)
        count = len(self.summary.launches)
        tallies = self._call(inputs, None, 1, _WARM_SECONDS, count)[1]
        return np.frombuffer(tallies, np.int64).reshape(count, len(Tally))
