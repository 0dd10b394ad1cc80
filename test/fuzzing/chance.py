"""The seeded choices from which a generator builds."""

import random

import numpy as np


class UnsuitableError(Exception):
    """The op would make a tensor too large, or one whose right value cannot be told."""


class Chance:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)

    def chance(self, probability):
        return self.random.random() < probability

    def one_of(self, *options):
        return self.random.choice(options)

    def weighted(self, weights):
        """One of a dictionary's keys."""
        return self.random.choices([*weights], weights.values())[0]

    def between(self, low, high):
        return self.random.randint(low, high)


def require(condition):
    if not condition:
        raise UnsuitableError
