VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin

.PHONY: setup demo test lint test-wheel easyrec

setup: .venv/.installed

# An environment that another version of Python made is replaced.
.venv/.python-$(VERSION):
	@$(PYTHON) --version 2>/dev/null | grep -q '^Python $(VERSION)\.' || { \
	  echo "opt-hpo needs Python $(VERSION). Get it with 'uv python install $(VERSION)', or name yours: make PYTHON=PATH" >&2; \
	  exit 1; }
	$(PYTHON) -m venv --clear .venv
	touch $@

.venv/.installed: .venv/.python-$(VERSION) pyproject.toml constraints.txt
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[examples]"
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

# The tests of train.easyrec need EasyRec in a Python of its own, and skip without it.
easyrec: .venv-easyrec/.installed

.venv-easyrec/.installed: .ci/easyrec.txt
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv-easyrec --channel conda-forge python=3.9 pip
	.venv-easyrec/bin/python -m pip install --quiet -r .ci/easyrec.txt
	touch $@

demo: setup
	$(BIN)/opt-hpo run search_spaces/flights.yaml

test: .venv/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-wheel: .venv/.installed-dev
	.ci/wheel $(BIN)/python
