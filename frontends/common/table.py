"""An importer's table, from the names of a format's ops to what converts each."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Converter = Callable[..., Any]
_Converter = TypeVar("_Converter", bound=Converter)


class Table(dict[str, Converter]):
    """Wherever it takes a name, it takes several that spaces part."""

    def converts(self, *ops: str) -> Callable[[_Converter], _Converter]:
        def register(converter: _Converter) -> _Converter:
            self.convert_each(dict.fromkeys(ops, converter))
            return converter

        return register

    def convert_each(self, table: Mapping[str, Converter]) -> None:
        self.update({op: converter for ops, converter in table.items() for op in ops.split()})
