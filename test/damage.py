"""Damaged copies of files, each read in a process with caps on time and memory.

Anything but a result or a `stepwell.Error` is a fault. For a longer search than the tests make:

    python test/damage.py model --trials 1000 FILE...
"""

import argparse
import collections
import functools
import json
import math
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from mutations import damaged

import stepwell as sw
from isolating import Isolated
from stepwell.compat import tvm
from stepwell.compat.tvm import relay
from stepwell.compat.tvm.contrib import graph_executor
from stepwell.dialects.element import shape_of
from stepwell.driver import api, kernels, sources
from stepwell.reports import classes
from stepwell.runtime.extents import is_open

_SECONDS, _BYTES = 20, 6 << 30
# A damaged model may be a sound one that is very large, or that loops for ever. That is not run.
_MOST_ELEMENTS = 10**6


def survives_damage(kind, samples, trials):
    """Each sample is a path or a file's bytes. Some copies must be read, and some refused."""
    if not hasattr(os, "fork"):
        pytest.skip("each copy is tried in a fork, which Windows does not have")
    with tempfile.TemporaryDirectory() as folder:
        paths = []
        for number, sample in enumerate(samples):
            paths.append(sample if isinstance(sample, Path) else Path(folder, f"sample{number}"))
            if not isinstance(sample, Path):
                paths[-1].write_bytes(sample)
        command = [sys.executable, __file__, kind, f"--trials={trials}", "--out", folder, *paths]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    counts = json.loads(done.stdout.splitlines()[-1])
    assert {*counts} == ({"passed"} if kind == "cache" else {"passed", "refused"})


def _model(path, trial):
    """It is described, and then evaluated. One in thirty is compiled."""
    if trial % 3 == 0:
        str(sw.info(path))
    source = sources.read(path)
    if isinstance(source, sources.Lowered):
        return sw.compile(source, threads=1)  # Its loops may go anywhere, so it is not run.
    shapes = [[n if isinstance(n, int) else 4 for n in d.shape or ()] for d in source.inputs]
    if any(math.prod(max(n, 1) for n in shape) > _MOST_ELEMENTS for shape in shapes):
        return None
    imported = sources.import_model(source)
    feeds = {d.name: np.ones(s, d.dtype) for d, s in zip(imported.inputs, shapes, strict=True)}
    module, _ = api.module_for(imported, feeds)
    if not _is_small(module):
        return None
    return (
        sw.compile(source, threads=1).run(feeds) if trial % 30 == 1 else sw.evaluate(source, feeds)
    )


def _is_small(module):
    shapes = [shape_of(result.type) for op in module.walk() for result in op.results]
    sizes = [math.prod(shape) for shape in shapes if not is_open(*shape)]
    has_loop = any(op.name == "graph.loop" for op in module.walk())
    return not has_loop and sum(sizes) < 10 * _MOST_ELEMENTS


def _weights(path, trial):
    _model(path.with_name(path.name.replace(".weights.npz", ".mlir")), trial)


def _library(path, trial):
    """Most go without their checksum, as a library that its user has linked does."""
    if trial % 4:
        unsealed = re.sub(rb'(?<="checksum":)( ?)"\w{8}"', rb'\1"unsealed"', path.read_bytes())
        path.write_bytes(unsealed)
    str(sw.info(path))


def _tuning_log(path, _):
    x = sw.var("x", (4, 16))
    sw.compile(sw.nn.dense(x, np.ones((8, 16), np.float32)), tuning=path, target="x86-64-v3")


@functools.cache
def _built():
    """What `test/samples/tvm-graph-1.json` was written for."""
    x, bias = relay.var("x", shape=(3,)), relay.var("bias", shape=(3,))
    module = tvm.IRModule.from_expr(x + bias)
    return relay.build(module, "llvm", params={"bias": np.float32([1, 2, 3])}).get_lib()


def _text(path):
    return path.read_text("utf-8", "replace")


def _tvm_graph(path, _):
    runner = graph_executor.create(_text(path), _built(), tvm.cpu())
    runner.run(x=np.ones(3, np.float32), bias=np.float32([1, 2, 3]))


def _labels(path, _):
    labels = classes.read_labels(path)
    classes.fitted_labels(labels, len(labels), path)


def _samples(path, _):
    shape = (1, 400) if path.suffix in (".wav", ".flac") else (1, 3, 8, 8)
    list(sw.read_samples(path, [sw.TensorSpec.of("x", shape, "float32")]))


def _cache(path, _):
    """The path is an entry, in the cache's own folder, for the `model.onnx` beside it."""
    os.environ.update(STEPWELL_CACHE_DIR=str(path.parent), STEPWELL_CACHE_BYTES=str(1 << 30))
    path.chmod(0o600)
    kernels._loaded.clear()
    model = sw.compile(path.with_name("model.onnx"), threads=1)
    feeds = {spec.name: np.ones(spec.shape, spec.dtype) for spec in model.inputs}
    for name, right in sw.evaluate(path.with_name("model.onnx"), feeds).items():
        np.testing.assert_allclose(model.run(feeds)[name], right, 1e-5, 1e-5)


READERS = {
    "model": _model,
    "weights": _weights,
    "library": _library,
    "tuning-log": _tuning_log,
    "tvm-graph": _tvm_graph,
    "tvm-parameters": lambda path, _: relay.load_param_dict(path.read_bytes()),
    "tvm-target": lambda path, _: tvm.target.Target(str(tvm.target.Target(_text(path)))),
    "labels": _labels,
    "samples": _samples,
    "cache": _cache,
}


def _arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=READERS)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--trials", type=int, default=100, help="how many copies of each file")
    parser.add_argument("--out", type=Path, default=Path("failures"), help="where failures go")
    return parser.parse_args()


def _companions(path):
    names = path.name.replace(".weights.npz", ".mlir"), f"{path.stem}.weights.npz", "model.onnx"
    return [other for other in map(path.with_name, names) if other != path and other.exists()]


def main():
    given, counts = _arguments(), collections.Counter()
    warnings.simplefilter("ignore")
    os.environ["STEPWELL_CACHE_BYTES"] = "0"
    with Isolated(lambda job: READERS[given.kind](*job) and None, _SECONDS, _BYTES) as isolated:
        for path in given.files:
            if given.kind == "model":  # Its importer is loaded here, and not in a trial's time.
                sources.read(path)
            with tempfile.TemporaryDirectory() as folder:
                content, copy = path.read_bytes(), Path(folder, path.name)
                for other in _companions(path):
                    shutil.copyfile(other, copy.with_name(other.name))
                for trial in range(given.first, given.first + given.trials):
                    changed = damaged(content, random.Random(f"{trial} {len(content)}"))
                    copy.write_bytes(changed)
                    outcome = isolated((copy, trial))
                    counts[outcome.kind] += 1
                    if outcome.kind not in ("passed", "refused"):
                        given.out.mkdir(parents=True, exist_ok=True)
                        (kept := given.out / f"{trial}-{path.name}").write_bytes(changed)
                        print(f"== {kept}\n{outcome.fault}", flush=True)
    print(json.dumps(counts))
    return int(not {*counts} <= {"passed", "refused"})


if __name__ == "__main__":
    sys.exit(main())
