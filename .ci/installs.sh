#!/usr/bin/env bash
# Installs the last commit outside the checkout, from a wheel and from a git URL, and uses it.
# usage: installs.sh PYTHON SCRATCH_FOLDER
set -euo pipefail
python=$1
checkout=$(realpath "$(dirname "$0")/..")
cd "$2"

git clone --quiet "$checkout" clone
"$python" -m pip wheel --quiet --no-deps --wheel-dir wheels ./clone
"$python" -m venv installed
for source in wheels/stepwell-*.whl "git+file://$checkout"; do
  installed/bin/pip install --quiet "$source"
  installed/bin/python -I "$checkout/.ci/smoke.py"
  installed/bin/pip uninstall --quiet --yes stepwell
done
