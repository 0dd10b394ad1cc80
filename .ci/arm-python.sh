#!/bin/sh
# Prepares an AArch64 Python, with which a test runs the JIT under qemu-user. Needs micromamba.
# usage: arm-python.sh [PYTHON]   (the Python whose versions of our dependencies it copies)
set -eu
python=${1:-python3}
folder=${XDG_CACHE_HOME:-$HOME/.cache}/stepwell-tests/arm-python
wanted=$("$python" -c 'from importlib.metadata import version
print(*(f"{name}=={version(name)}" for name in ("numpy", "llvmlite", "xdsl")))')
if [ "$(cat "$folder/ready" 2>/dev/null)" = "$wanted" ]; then exit 0; fi

rm -rf "$folder"
micromamba create --quiet --yes --prefix "$folder/env" --platform linux-aarch64 \
  --override-channels --channel conda-forge python=3.11
# shellcheck disable=SC2086
"$python" -m pip install --quiet --target "$folder/packages" --only-binary=:all: \
  --python-version 3.11 --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
  --platform manylinux2014_aarch64 $wanted
echo "$wanted" > "$folder/ready"
