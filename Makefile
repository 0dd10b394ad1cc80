# `make test`, `make lint` and `make demo` set up what they need in .venv.
# With VENV=PATH they use that environment as it is, and install nothing.
PYTHON ?= python3
PYTEST_FLAGS ?=
JOBS ?= 2

ifdef VENV
needs =
else
VENV := .venv
needs = .venv/has-$(1)
endif
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
export ORT_DISABLE_TELEMETRY := 1
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test lint format demo clean

test: $(call needs,test)
	"$(BIN)/pytest" -q -n $(JOBS) --dist worksteal $(PYTEST_FLAGS)
	"$(BIN)/lit" -sv -j $(JOBS) test

# mypy and import-linter want a folder that bears the package's name.
lint: $(call needs,dev)
	"$(BIN)/ruff" format --check .
	"$(BIN)/ruff" check .
	here="$$PWD" && folder=$$(mktemp -d) && trap 'rm -r "$$folder"' EXIT && cd "$$folder" && \
	ln -s "$$here" stepwell && \
	for system in linux win32 darwin; do \
	  mypy --platform $$system --config-file stepwell/pyproject.toml \
	    --cache-dir "$$here/.mypy_cache/$$system" stepwell || exit; \
	done && \
	lint-imports stepwell/pyproject.toml --no-cache

format: $(call needs,dev)
	"$(BIN)/ruff" format .
	"$(BIN)/ruff" check --fix .

demo: $(call needs,demo)
	"$(BIN)/python" examples/demo.py $(if $(IMAGE),"$(IMAGE)")

clean:
	rm -rf .venv build dist *.egg-info .hypothesis .*_cache

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON=")'
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | .venv/pyvenv.cfg
	.venv/bin/python -m pip install --quiet --editable '.[$*]'
	touch $@
