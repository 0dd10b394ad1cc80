#!/usr/bin/env bash
# Runs the tests on the lowest version of each dependency that pyproject.toml allows.
# usage: lowest.sh PYTHON SCRATCH_FOLDER [VARIABLE=VALUE for make...]
set -euo pipefail
environment=$(realpath "$2")/lowest
"$1" -m venv "$environment"
cd "$(dirname "$0")/.."

"$environment/bin/pip" install --quiet uv
"$environment/bin/uv" pip install --python "$environment" --system-certs --compile-bytecode \
  --resolution lowest-direct --editable '.[test]'
make test VENV="$environment" "${@:3}"
