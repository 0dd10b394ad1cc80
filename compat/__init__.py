"""Layers that let programs written for other compilers run on the public API."""
