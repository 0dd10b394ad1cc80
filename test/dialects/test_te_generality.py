"""te can express, and the compiler run, several accumulators, loaded indices and loaded bounds."""

import numpy as np
import pytest

import stepwell as sw
from checking import OPT_LEVELS, check, random
from stepwell.dialects import graph, te
from stepwell.dialects.te.stage import Program
from stepwell.dialects.te.writing import write_program


def module_of(formula, **arrays):
    inputs = {name: te.Tensor(array.shape, array.dtype.name) for name, array in arrays.items()}
    module = graph.to_module([], [])
    write_program(module, Program(list(inputs.items()), [("y", formula(**inputs))]))
    return module


def argmax(x):
    def search(row):
        def step(best, r):
            wins = x[row, r] > best[0]
            return [te.select(wins, x[row, r], best[0]), te.select(wins, r, best[1])]

        return te.fold(x.shape[1], [te.const(-np.inf, x.dtype), 0], step)[1]

    return te.compute(x.shape[:1], search)


def gather(table, rows):
    shape = [rows.size, table.shape[1]]
    return te.compute(shape, lambda i, j: table[te.as_index(rows[i], table.shape[0]), j])


def csr_product(values, columns, starts, x):
    def element(i, j):
        bounds = [te.as_index(starts[i + end], values.size + 1) for end in (0, 1)]
        return te.sum(
            values.size,
            lambda r: values[r] * x[te.as_index(columns[r], x.shape[0]), j],
            bounds=bounds,
        )

    return te.compute([starts.size - 1, x.shape[1]], element)


def test_argmax():
    feeds = {"x": random((13, 21))}
    check(module_of(argmax, **feeds), feeds, feeds["x"].argmax(1))


def test_gather():
    feeds = {"table": random((7, 11)), "rows": np.int32([6, 0, 3, 3, 1])}
    check(module_of(gather, **feeds), feeds, feeds["table"][feeds["rows"]])


@pytest.mark.parametrize("level", OPT_LEVELS)
def test_a_gather_out_of_range_is_an_error(level):
    table, rows = random((7, 11)), np.int64([0, 1, 2])
    model = sw.compile(module_of(gather, table=table, rows=rows), opt_level=level)
    for bad in 7, -1, 2**32, -(2**63):
        with pytest.raises(sw.Error, match="range"):
            model(table, np.int64([0, bad, 2]))
    np.testing.assert_array_equal(model(table, rows), table[:3])


def test_csr_product():
    matrix = random((9, 14)) * (random((9, 14), seed=1) > 0.5)
    matrix[4] = 0
    feeds = {
        "values": matrix[matrix != 0],
        "columns": np.int32(matrix.nonzero()[1]),
        "starts": np.int32([0, *np.count_nonzero(matrix, axis=1).cumsum()]),
        "x": random((14, 19), seed=2),
    }
    check(module_of(csr_product, **feeds), feeds, matrix @ feeds["x"])
