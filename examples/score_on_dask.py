"""Score a large array in batches on a Dask cluster. Needs `pip install 'stepwell[dask]'`.

A `Model` pickles as its graph and weights, and each worker compiles it for its own CPU.
"""

import dask
import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import stepwell as sw


def score(model: sw.Model, rows: da.Array, batch: int) -> da.Array:
    """The output of a model that takes `batch` rows at a time, for any number of rows."""
    (output,) = model.outputs
    blocks = rows.rechunk((batch, *rows.shape[1:])).to_delayed().ravel()
    shared = dask.delayed(model)  # One task, so that a worker unpickles and compiles it once.
    results = []
    for start, block in zip(range(0, len(rows), batch), blocks, strict=True):
        shape = (min(batch, len(rows) - start), *output.shape[1:])
        results.append(da.from_delayed(_padded_call(shared, block, batch), shape, output.dtype))
    return da.concatenate(results)


@dask.delayed
def _padded_call(model: sw.Model, block: np.ndarray, batch: int) -> np.ndarray:
    padding = [(0, batch - len(block))] + [(0, 0)] * (block.ndim - 1)
    return model(np.pad(block, padding))[: len(block)]


def main(count: int = 100_000, batch: int = 4096) -> None:
    generator = np.random.default_rng(0)
    hidden, last = (generator.standard_normal(shape, np.float32) for shape in [(32, 64), (10, 32)])
    x = sw.var("x", (batch, 64), "float32")
    y = sw.nn.dense(sw.nn.relu(sw.nn.dense(x, sw.const(hidden))), sw.const(last))
    model = sw.compile(y, threads=1)  # Dask supplies the parallelism.

    rows = da.random.default_rng(1).standard_normal((count, 64), dtype=np.float32)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        scores, inputs = dask.compute(score(model, rows, batch), rows)
    np.testing.assert_allclose(scores, np.maximum(inputs @ hidden.T, 0) @ last.T, atol=1e-3)
    print(f"Scored {len(scores):,} rows on two workers. They match NumPy.")


if __name__ == "__main__":
    main()
