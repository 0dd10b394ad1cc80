"""Inputs for a model from the files that people have: arrays, photographs and sound."""
