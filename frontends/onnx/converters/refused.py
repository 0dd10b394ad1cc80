"""The ops that we know of and cannot compile, and why."""

from ..registry import DATA_DEPENDENT, REASONS

_STANDARD = {
    "loops are not supported": "Loop Scan SequenceMap",
    DATA_DEPENDENT: "NonMaxSuppression Unique ImageDecoder",
    "text is not supported": (
        "RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer"
    ),
    "random numbers are not supported; make them an input": (
        "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
    ),
    "optional values are not supported": "Optional OptionalGetElement OptionalHasElement",
    "it is not supported; RoiAlign is": "MaxRoiPool",
}
REASONS.update({("", op): reason for reason, ops in _STANDARD.items() for op in ops.split()})
REASONS["com.microsoft.nchwc", "*"] = (
    "onnxruntime laid this file out for one CPU; compile the unoptimised file"
)
REASONS["ai.onnx.ml", "*"] = "the ops of classical machine learning are not supported"
