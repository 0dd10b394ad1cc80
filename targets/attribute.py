"""A module's target, as an attribute: a name, or for any other target all of its fields.

    builtin.module attributes {stepwell.target = "rasp5"} { ... }

xDSL is imported late, since a device that only loads exported libraries need not have it.
"""

from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

from ..errors import Error
from .choice import lookup
from .table import TARGETS
from .target import Target

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.ir import Attribute

ATTRIBUTE = "stepwell.target"


def attach(module: "ModuleOp", target: str | Target) -> None:
    """Say which machine the module is compiled for."""
    from xdsl.dialects.builtin import DictionaryAttr, IntegerAttr, StringAttr, i64

    target = lookup(target)
    if TARGETS.get(target.name) == target:
        module.attributes[ATTRIBUTE] = StringAttr(target.name)
        return
    values = asdict(target) | {"features": " ".join(sorted(target.features))}
    entries: dict[str, Attribute] = {
        field: StringAttr(value) if isinstance(value, str) else IntegerAttr(value, i64)
        for field, value in values.items()
    }
    module.attributes[ATTRIBUTE] = DictionaryAttr(entries)


def of_module(module: "ModuleOp") -> Target:
    """The module's target; `host` if it names none."""
    from xdsl.dialects.builtin import DictionaryAttr, StringAttr

    attribute = module.attributes.get(ATTRIBUTE, StringAttr("host"))
    if isinstance(attribute, StringAttr):
        return lookup(attribute.data)
    names = [field.name for field in fields(Target)]
    if not isinstance(attribute, DictionaryAttr) or set(attribute.data) != set(names):
        raise Error(f"{ATTRIBUTE} must be a target's name, or a dictionary of: {', '.join(names)}")
    values: dict[str, Any] = {
        name: getattr(getattr(entry, "value", entry), "data", None)
        for name, entry in attribute.data.items()
    }
    values["features"] = frozenset(str(values["features"]).split())
    return lookup(Target(**values))
