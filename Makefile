# Each target makes the virtual environment, and installs what it needs, if that is not done yet.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# PyTorch, JAX and HIPS autograd are peers to compare with, and no dependency of agrad.
PEERS := torch==2.13.0 transformers autograd jax
# An environment with the lowest versions that pyproject.toml allows, and the plugin's oldest pytest.
LOWEST := $(VENV)-lowest
OLD_PYTEST := pytest==7.2.0 pluggy==1.0.0 pytest-asyncio==0.21.2

.PHONY: demo test lint docs stress test-browser test-lowest test-peers bench

demo: $(VENV)/.demo
	$(BIN)/python examples/train_digits.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict -f .mkdocs.yml

stress: $(VENV)/.test
	AGRAD_STRESS=1 $(BIN)/python -m pytest -q -n auto -o faulthandler_timeout=1800 tests/stress

test-browser: $(VENV)/.test $(VENV)/.browser $(VENV)/.docs
	$(BIN)/python -m pytest -q -m browser tests/browser

test-lowest: $(LOWEST)/.installed
	AGRAD_OLD_PYTEST=$(abspath $(LOWEST))/old-pytest $(LOWEST)/bin/python -m pytest -q -n auto

test-peers: $(VENV)/.peers
	$(BIN)/python -m pytest -q -m peers -o faulthandler_timeout=1800 tests/peers

bench: $(VENV)/.peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m examples.benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.peers: $(VENV)/.test
	$(BIN)/python -m pip install -q $(PEERS)
	touch $@

# Matplotlib 3.9 calls functions that pyparsing 3.3 deprecates, and a warning fails a test.
$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	grep -oE '"[][a-z_,-]+>=[0-9.]+' $< | sed -E 's/"|\[.*\]//g; s/>=/==/' > $(LOWEST)/floors.txt
	$(LOWEST)/bin/python -m pip install -q -c $(LOWEST)/floors.txt -e ".[test]" "pyparsing<3.3"
	$(LOWEST)/bin/python -m pip install -q --target $(LOWEST)/old-pytest $(OLD_PYTEST)
	touch $@

# The stamp of an extra in pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -e ".[$*]"
	touch $@
