#!/usr/bin/env bash
# Runs the tests that need PyTorch and its model libraries, in an environment of their own.
# usage: torch.sh PYTHON SCRATCH_FOLDER
set -euo pipefail
environment=$(realpath "$2")/torch
trap 'rm -rf "$environment"' EXIT # It takes several gigabytes.
"$1" -m venv "$environment"
cd "$(dirname "$0")/.."

"$environment/bin/pip" install --quiet --no-compile --editable '.[test,torch]' \
  timm torchvision transformers
"$environment/bin/pytest" -q -n 2 --dist worksteal --no-skips test/frontends/pytorch
