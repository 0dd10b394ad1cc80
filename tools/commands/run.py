"""`stepwell run`."""

from argparse import Namespace

import numpy as np

from ...errors import Error
from ...frontends import arrays
from ...runtime.feeds import spell
from ...runtime.files import staged
from ...runtime.progress import progress
from ..job import read_job


def main(arguments: Namespace) -> None:
    job = read_job(arguments)
    with progress(f"compiling and running {arguments.model}"):
        results = job.model().run(job.given)
    if arguments.output is None:
        for name, array in results.items():
            print(f"{name}: {array.dtype} {spell(array.shape)}")
            print(np.array2string(array, threshold=200))
        return
    is_single = arguments.output.suffix.lower() == ".npy"
    if is_single and len(results) != 1:
        raise Error(f"{arguments.output} cannot hold {len(results)} outputs. Name a .npz file.")
    with staged(arguments.output) as (draft,):
        if is_single:
            with draft.open("wb") as file:
                np.save(file, next(iter(results.values())))
        else:
            arrays.write(draft, results)
