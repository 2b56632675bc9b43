PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-all lint

demo: $(READY)
	$(BIN)/python -m problems diabetes

test: $(READY)
	$(BIN)/python -m pytest -q -n 2

# Also every exact pair on every hard case, over 20 seeds.
test-all: $(READY)
	$(BIN)/python -m pytest -q -n auto --seeds 20

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
