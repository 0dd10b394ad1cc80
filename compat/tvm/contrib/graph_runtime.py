"""The older name of `graph_executor`."""

from ..names import lacking
from .graph_executor import GraphModule, create

__all__ = ["GraphModule", "create"]
__getattr__ = lacking(__name__)
