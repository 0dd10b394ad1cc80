"""The importer of `.tflite` files. It needs neither TensorFlow nor LiteRT."""

from .model import read

__all__ = ["read"]
