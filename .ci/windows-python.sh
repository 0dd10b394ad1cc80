#!/bin/sh
# Prepares a Windows Python, wheels for it and a C compiler, for windows.sh. Needs micromamba.
# usage: windows-python.sh [PYTHON]   (the Python whose versions of our dependencies it copies)
set -eu
python=${1:-python3}
folder=${XDG_CACHE_HOME:-$HOME/.cache}/stepwell-tests/windows-python
wanted=$("$python" - "$(dirname "$0")/../pyproject.toml" <<'PYTHON'
import pathlib, re, sys, tomllib
from importlib.metadata import version
project = tomllib.loads(pathlib.Path(sys.argv[1]).read_text())["project"]
names = [re.match(r"[\w-]+", each)[0] for each in project["dependencies"]]
names += "ai-edge-litert", "hypothesis", "onnxruntime", "pytest"
# pip goes by this system's markers, so it is told of what pytest needs on Windows alone.
print(*(f"{name}=={version(name)}" for name in names), "colorama", "tzdata")
PYTHON
)
if [ "$(cat "$folder/ready" 2>/dev/null)" = "$wanted" ]; then exit 0; fi

rm -rf "$folder"
micromamba create --quiet --yes --prefix "$folder/env" --platform win-64 \
  --override-channels --channel conda-forge python=3.11 m2w64-gcc
# shellcheck disable=SC2086
"$python" -m pip download --quiet --dest "$folder/wheels" --only-binary=:all: \
  --python-version 3.11 --platform win_amd64 $wanted
echo "$wanted" > "$folder/ready"
