"""How each ONNX op becomes graph ops. Each family has a file, and importing it registers them."""

from . import (  # noqa: F401
    activations,
    arithmetic,
    constants,
    convolution,
    indexing,
    matrices,
    normalisation,
    pooling,
    reductions,
    shapes,
)

__all__: list[str] = []
