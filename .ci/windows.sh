#!/usr/bin/env bash
# Installs the last commit in a Windows Python under wine, uses it, and runs a share of the tests.
# usage: windows.sh PYTHON SCRATCH_FOLDER [PYTEST_ARGUMENTS]   (with arguments, only those tests)
set -euo pipefail
python=$1
checkout=$(realpath "$(dirname "$0")/..")
sh "$checkout/.ci/windows-python.sh" "$python"
prepared=${XDG_CACHE_HOME:-$HOME/.cache}/stepwell-tests/windows-python
mkdir -p "$2/windows"
cd "$2/windows"
shift 2

# Python needs its own C library in place of wine's. Nothing needs .NET or a browser.
export WINEPREFIX=$PWD/wine WINEDEBUG=-all WINEDLLOVERRIDES='ucrtbase=n,b;mscoree,mshtml='
export WINEPATH=Z:$prepared/env/Library/mingw-w64/bin LC_ALL=C.UTF-8 ORT_DISABLE_TELEMETRY=1
trap 'wineserver --kill || true' EXIT # That of this prefix alone.
# Under wine, Python takes only pipes for its standard streams.
windows() { : | wine "$@" 2>&1 | cat; }
wine wineboot --init >/dev/null 2>&1

git clone --quiet "$checkout" clone
"$python" -m pip wheel --quiet --no-deps --wheel-dir wheels ./clone
windows "$prepared/env/python.exe" -m venv installed
install=(installed/Scripts/python.exe -I -m pip --isolated install --quiet --no-compile --no-index)
install+=(--disable-pip-version-check --find-links "Z:$prepared/wheels")
windows "${install[@]}" wheels/stepwell-*.whl
windows installed/Scripts/python.exe -I clone/.ci/smoke.py

windows "${install[@]}" ai-edge-litert hypothesis onnxruntime pytest
cd clone
tests() { windows ../installed/Scripts/pytest.exe -q -p no:cacheprovider "$@"; }
if (($#)); then
  tests "$@"
  exit
fi
tests --basetemp C:/first test/runtime test/backends/test_llvm_jit.py test/driver/cache \
  >../first.log &
first=$! status=0
tests --basetemp C:/second test/tools/test_cli.py test/driver/test_{workers,serving}.py \
  test/frontends/builder/test_builder_control.py -k "not main_guard" || status=1
wait $first || status=1
cat ../first.log
exit $status
