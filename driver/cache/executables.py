"""An executable as an entry: its plan and object code in the record, and its weights after that."""

import base64
import zlib
from collections.abc import Mapping
from functools import partial
from itertools import starmap
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ...backends import jit
from ...runtime import system, weights
from ...runtime.carry import Carried
from ...runtime.demands import Demand
from ...runtime.extents import Condition
from ...runtime.sizes import DataSymbol, OpenSizes, Symbol
from ...runtime.summary import Argument, Block, Launch, Port, Summary
from ..jit import Linked, shared_interpreter
from . import plain, store


def save(key: str, executable: Linked) -> None:
    blocks = {digest: array.data for digest, array in executable.weights.items()}
    record = {
        "summary": plain.encoded(executable.summary),
        "program": executable.program,
        "status_texts": executable.status_texts,
        "interpreter": _encoded(executable.interpreter),
        "kernels": {name: _encoded(kernel) for name, kernel in executable.kernels.items()},
        "weights": [(digest, data.nbytes, zlib.crc32(data)) for digest, data in blocks.items()],
    }
    store.write(key, record, blocks.values())


def load(key: str, threads: int) -> Linked | None:
    return store.read(key, partial(_executable, threads=threads))


def _executable(record: Mapping[str, Any], file: BinaryIO, threads: int) -> Linked:
    places, offset = {}, file.tell()
    for digest, size, checksum in record["weights"]:
        places[digest], offset = (offset, checksum), offset + size

    def fill(digest: str, array: NDArray[np.uint8]) -> None:
        offset, checksum = places[digest]
        file.seek(offset)
        count = file.readinto(array.data)  # type: ignore[attr-defined]
        if (count, zlib.crc32(array.data)) != (array.size, checksum):
            raise store.Damaged

    placed = weights.filled({digest: size for digest, size, _ in record["weights"]}, fill)
    return Linked(
        _summary(*plain.decoded(record["summary"])),
        shared_interpreter(lambda: _function(*record["interpreter"])),
        record["program"],
        {name: _function(*fields) for name, fields in record["kernels"].items()},
        placed,
        record["status_texts"],
        threads,
    )


def _encoded(function: jit.Function) -> tuple[str, str, list[str]]:
    return base64.b64encode(function.object_code).decode(), function.name, function.imported


def _function(code: str, name: str, imported: list[str]) -> jit.Function:
    imports = {symbol: system.function_address(symbol) for symbol in imported}
    return jit.Function(base64.b64decode(code), name, imports)


def _summary(inputs: Any, outputs: Any, constants: Any, launches: Any, *rest: Any) -> Summary:
    def launch(kernel: str, arguments: Any, *fields: Any) -> Launch:
        return Launch(kernel, tuple(starmap(Argument, arguments)), *fields)

    def demand(condition: Any, message: str, source: str) -> Demand:
        return Demand(Condition(*condition), message, source)

    arena_bytes, scratch_bytes, (symbols, demands, data), blocks, *last, carried = rest
    last.append(tuple(starmap(Carried.of, carried)))
    return Summary(
        tuple(starmap(Port, inputs)),
        tuple(starmap(Port, outputs)),
        (),
        tuple(starmap(launch, launches)),
        arena_bytes,
        scratch_bytes,
        OpenSizes(
            tuple(starmap(Symbol, symbols)),
            tuple(starmap(demand, demands)),
            tuple(starmap(DataSymbol, data)),
        ),
        tuple(starmap(Block, blocks)),
        *last,
    )
