"""A module's target, as an attribute: a name, or for any other target its fields.

    builtin.module attributes {stepwell.target = "rasp5"} { ... }

xDSL is imported late, since a device that only loads exported libraries need not have it.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ..errors import Error
from .choice import lookup
from .table import TARGETS
from .target import COST_FIELDS, REQUIRED_FIELDS, Target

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
    usual = Target(*(getattr(target, field) for field in REQUIRED_FIELDS))
    entries: dict[str, Attribute] = {
        field: StringAttr(value) if isinstance(value, str) else IntegerAttr(value, i64)
        for field, value in values.items()
        if field in REQUIRED_FIELDS or value != getattr(usual, field)
    }
    module.attributes[ATTRIBUTE] = DictionaryAttr(entries)


def of_module(module: "ModuleOp") -> Target:
    """The module's target; `host` if it names none."""
    from xdsl.dialects.builtin import DictionaryAttr, StringAttr

    attribute = module.attributes.get(ATTRIBUTE, StringAttr("host"))
    if isinstance(attribute, StringAttr):
        return lookup(attribute.data)
    entries: Mapping[str, Attribute] = (
        attribute.data if isinstance(attribute, DictionaryAttr) else {}
    )
    if set(entries).difference(COST_FIELDS) != set(REQUIRED_FIELDS):
        names = ", ".join(REQUIRED_FIELDS)
        raise Error(f"{ATTRIBUTE} must be a target's name, or a dictionary of: {names}")
    values: dict[str, Any] = {
        name: getattr(getattr(entry, "value", entry), "data", None)
        for name, entry in entries.items()
    }
    values["features"] = frozenset(str(values["features"]).split())
    return lookup(Target(**values))
