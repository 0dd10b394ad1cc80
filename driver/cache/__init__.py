"""The disk cache of compiled models. A hit on an ONNX file imports neither xDSL nor onnx."""
