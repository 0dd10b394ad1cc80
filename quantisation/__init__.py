"""From a float ONNX file and samples of its inputs to a quantised file."""
