"""The ops that we know of and cannot compile, and why."""

from ..registry import REASONS

_STANDARD = {
    "it decodes a file. Decode the image first": "ImageDecoder",
    "GGUF's block formats are not supported": "DequantizePacked",
    "text is not supported": (
        "RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer"
    ),
}
REASONS.update({("", op): reason for reason, ops in _STANDARD.items() for op in ops.split()})
REASONS["com.microsoft.nchwc", "*"] = (
    "onnxruntime laid this file out for one CPU; compile the unoptimised file"
)
for _op in "CastMap", "CategoryMapper", "DictVectorizer":
    REASONS["ai.onnx.ml", _op] = "maps and text are not supported; give the model numeric features"
REASONS["ai.onnx.preview", "*"] = "the op is a preview, whose meaning may change"
REASONS["ai.onnx.preview.training", "*"] = "Stepwell does not train"
