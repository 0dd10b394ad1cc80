"""The one door for graph ops: `@define` turns a te body into an op with a shape rule."""

from ...errors import Error
from .ops import add_to_dialect
from .value import DEFINITIONS, Body, Definition


def define(body: Body, name: str | None = None) -> Definition:
    """Register a graph op, named after its body.

    The body's positional parameters are the operands, as te tensors. Its keyword-only parameters
    are the attributes. It raises `Error` for operands that do not fit.

    A user's op may be defined again. It stays the same object, and takes the new body.
    """
    name = name or body.__name__.rstrip("_")
    if not (name.isidentifier() and name.isascii()):
        raise Error(f"{name!r} cannot name a graph op. Use ASCII letters, digits and underscores.")
    old = DEFINITIONS.get(name)
    if name == "constant" or (old is not None and old.is_built_in):
        raise Error(f"there is already a built-in graph op named {name}. Choose another name.")
    if old is not None:
        old.set_body(body)
        return old
    definition = DEFINITIONS[name] = Definition(name, body)
    add_to_dialect(definition)
    return definition
