"""Compiles once, and runs on the workers of a Dask cluster. Needs `pip install distributed`."""

import numpy as np
from distributed import Client

import xdsl_relax as rx


def score(model, batch):
    return model(batch)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    weights = random.standard_normal((512, 512), np.float32)
    module = rx.trace(lambda x: rx.ops.nn.relu(x @ weights), rx.TensorSpec(("batch", 512)))
    model = rx.compile(module, threads=1)
    batches = [random.standard_normal((n, 512), np.float32) for n in range(1, 33)]

    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as dask:
        shared = dask.scatter(model, broadcast=True, hash=False)  # once to each worker
        results = dask.gather([dask.submit(score, shared, batch) for batch in batches])

    error = max(abs(y - np.maximum(x @ weights, 0)).max() for x, y in zip(batches, results))
    print(f"{len(results)} batches, largest error {error:.0e}")
