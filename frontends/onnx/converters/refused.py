"""The ops that we know of and cannot compile, and why."""

from ..registry import REASONS

_STANDARD = {
    "it decodes a file. Decode the image first": "ImageDecoder",
    "text is not supported": (
        "RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer"
    ),
    "it is not supported; RoiAlign is": "MaxRoiPool",
}
REASONS.update({("", op): reason for reason, ops in _STANDARD.items() for op in ops.split()})
REASONS["com.microsoft.nchwc", "*"] = (
    "onnxruntime laid this file out for one CPU; compile the unoptimised file"
)
REASONS["ai.onnx.ml", "*"] = "the ops of classical machine learning are not supported"
