PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
CACHED := JAX_COMPILATION_CACHE_DIR=$${JAX_COMPILATION_CACHE_DIR:-$(CURDIR)/build/jax-cache} \
	JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0

.PHONY: demo test test-slow lint notebooks examples wheel

demo: $(READY)
	$(BIN)/preshape fit examples/data/mice_outlines.csv --out demo-output/mice --seed 0 --overwrite
	$(BIN)/preshape test examples/data/gorillas.csv --out demo-output/gorillas --seed 0 --overwrite

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-slow: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile -m slow

notebooks: $(READY)
	$(CACHED) $(BIN)/jupyter-execute notebooks/*.ipynb

examples: $(READY)
	$(CACHED) $(BIN)/python docs/run_examples.py

wheel: $(READY)
	$(CACHED) tests/installed.sh $(BIN)/python

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

$(READY): pyproject.toml .python-version
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
