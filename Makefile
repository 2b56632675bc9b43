PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-all lint docs peers

demo: $(READY)
	$(BIN)/python -m problems diabetes

test: $(READY)
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m "not long"

# Also the long tests and every case of the sampled sweeps, with 20 seeds of the hard cases.
test-all: $(READY)
	$(BIN)/python -m pytest -q -n auto --seeds 20

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual, into site/. Any warning fails it.
docs: $(READY)
	$(BIN)/mkdocs build

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# The other solvers, for `python -m benchmarks`. R comes from conda-forge, so this needs micromamba.
peers: $(READY)
	$(BIN)/python -m pip install --quiet --no-deps skglm celer pyprimal sortedl1
	$(BIN)/python -m pip install --quiet glum
	$(PYTHON) -m venv .peers/adelie
	.peers/adelie/bin/python -m pip install --quiet adelie
	micromamba create --yes --quiet --prefix "$(CURDIR)/.peers/r" --channel conda-forge \
		r-base r-glmnet r-quantreg r-leaps r-igraph
