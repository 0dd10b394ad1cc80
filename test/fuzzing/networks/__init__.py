"""Whole networks as ONNX files: how a seed grows one, and how its results are judged."""
