"""Files cut short or with bytes changed, read in a process with caps on time and memory.

Run it on files of your own for a longer search: python test/damage.py TRIALS FILE...
"""

import collections
import io
import os
import resource
import signal
import subprocess
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np

SECONDS, BYTES = 20, 6 << 30


def survives_damage(contents, trials):
    """Each damaged copy must give a result or a `stepwell.Error`, and some must give each."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(number)) for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        command = [sys.executable, __file__, str(trials), *paths]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-300:] + done.stderr[-3000:]
    assert all(outcome in done.stdout.splitlines()[-1] for outcome in ("result", "refusal"))


def _changed(content, random):
    """Text keeps to digits and letters, and binary files to their small numbers, which steer."""
    data = np.frombuffer(content, np.uint8).copy()
    is_text = content[:1] == b"{"
    places = np.flatnonzero((data >= 48) & (data < 58) if is_text else data < 32)
    places = places if places.size and random.random() < 0.8 else np.arange(data.size)
    values = [*b"0123456789-e"] if is_text else [0, 1, 2, 3, 127, 128, 255, *random.bytes(3)]
    for place in random.choice(places, random.integers(1, 4)):
        data[place] = random.choice(values)
    return data.tobytes()


def damaged(content, random):
    if random.random() < 0.15:
        return content[: random.integers(len(content))]
    if not content.startswith(b"PK") or random.random() < 0.2:
        return _changed(content, random)
    # An archive's checksums would turn nearly every change away.
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(made := io.BytesIO(), "w") as new,
    ):
        chosen = random.choice([name for name in old.namelist() if name.endswith(".json")])
        for name in old.namelist():
            new.writestr(
                name, _changed(old.read(name), random) if name == chosen else old.read(name)
            )
    return made.getvalue()


def outcome(content, compiles):
    import stepwell as sw
    from stepwell.driver import sources

    try:
        source = sources.read(content)
        shapes = {
            d.name: [n if isinstance(n, int) else 4 for n in d.shape or ()] for d in source.inputs
        }
        if any(np.prod(shape, dtype=float) > 1e6 for shape in shapes.values()):
            return "large inputs"
        feeds = {d.name: np.ones(shapes[d.name], d.dtype) for d in source.inputs}
        sw.compile(source, threads=1).run(feeds) if compiles else sw.evaluate(source, feeds)
    except sw.Error:
        return "refusal"
    return "result"


def main(trials, *paths):
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    warnings.simplefilter("ignore")
    counts, seed = collections.Counter(), int(os.environ.get("SEED", 0))
    for path in paths:
        content = Path(path).read_bytes()
        for trial in range(seed, seed + int(trials)):
            print(path, trial, flush=True)
            signal.alarm(SECONDS)
            counts[outcome(damaged(content, np.random.default_rng(trial)), trial % 30 == 1)] += 1
    print(dict(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
