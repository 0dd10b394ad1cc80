#!/usr/bin/env bash
# Runs every example and the tutorial as a user would, with the newest packages. Some fetch models
# from Hugging Face.
# usage: examples.sh PYTHON SCRATCH_FOLDER
set -euo pipefail
export ORT_DISABLE_TELEMETRY=1
checkout=$(realpath "$(dirname "$0")/..")
"$1" -m venv "$2/examples"
cd "$2/examples"

bin/pip install --quiet --editable "${checkout}[demo,dask]"
flite -voice rms -t "The quick brown fox jumps over the lazy dog." -o speech.wav
for example in "$checkout"/examples/*.py; do
  name=$(basename "$example" .py)
  arguments=()
  case $name in
    generate_text) continue ;; # Its model is exported by PyTorch. `make test` runs it on a small one.
    transcribe) arguments=(speech.wav) ;;
  esac
  printf -- '-- %s (at %d s)\n' "$name" "$SECONDS"
  STEPWELL_CACHE_DIR=$PWD/cache bin/python "$example" "${arguments[@]}" | tee "$name.txt"
done

# The others check their own results. The demo would go on without its trained weights.
grep --quiet --extended-regexp '%.*(tabby|cat)' demo.txt
awk '/kitten/ { near = $1 } /Interest/ { far = $1 } END { exit !(near > 0.5 && far < 0.2) }' \
  serve_text.txt
# PyTorch's DETR puts the cup at [172, 18, 411, 287].
grep --quiet --extended-regexp '9.\..% +cup +\[17., 1., 41., 28.\]' detect_objects.txt
grep --quiet --ignore-case 'quick .* over the lazy dog' transcribe.txt

printf -- '-- a keyword spotter on Cortex-M (at %d s)\n' "$SECONDS"
bin/pip install --quiet pymicro-wakeword
flite -voice slt -t "What is the time? Hey Jarvis, turn on the light." -o keyword.wav
bin/python "$checkout/examples/cortex_m/spot_keyword.py" keyword.wav | tee keyword.txt
[ "$(grep --count --extended-regexp 'heard at (1.[6-9]|2.[0-2]) s' keyword.txt)" = 4 ]

printf -- '-- the tutorial (at %d s)\n' "$SECONDS"
mkdir tutorial && cd tutorial
PATH=$OLDPWD/bin:$PATH STEPWELL_CACHE_DIR=$OLDPWD/cache PYTHONPATH=$checkout/test \
  "$1" "$checkout/.ci/tutorial.py"
