"""How each ONNX op becomes graph ops. Each family has a file, and importing it registers them."""

from . import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    constants,
    convolution,
    einsum,
    functions,
    fused,
    indexing,
    matrices,
    normalisation,
    packing,
    pooling,
    qonnx,
    quantised,
    quantised_microsoft,
    recurrent,
    reductions,
    refused,
    resize,
    sequences,
    shapes,
    spectra,
    warping,
)

__all__: list[str] = []
