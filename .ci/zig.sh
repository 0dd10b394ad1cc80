#!/usr/bin/env bash
# Exports for every system with the `ziglang` extra, and no C compiler.
# usage: zig.sh PYTHON SCRATCH
set -euo pipefail
python=$1 packages=$2/zig
"$python" -m pip install --quiet --target "$packages" ziglang
PYTHONPATH=$packages "$python" -m pytest -q --no-skips test/backends/zig_linking.py
