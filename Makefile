PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.ready
READY := .venv/.built
COMPILED := setup.py $(shell find lossreg -name '*.pyx' -o -name '*.px[di]' -o -name '*.h')

.PHONY: demo test test-all test-checked lint docs wheel peers

demo: $(READY)
	$(BIN)/python -m problems diabetes

test: $(READY)
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m "not long"

# Also the long tests and every case of the sampled sweeps, with 20 seeds of the hard cases.
test-all: test-checked
	$(BIN)/python -m pytest -q -n auto --dist worksteal --seeds 20

# The solvers' hard cases, on a copy that has bounds checks and AddressSanitizer. It needs GCC.
CHECKED_TESTS := exact_paths path structured least_angle dantzig descent screening outputs families \
	many_rows subsets simplex multiplier_grids working_columns band proximal limits interior_point data \
	terms_without_pieces counts
test-checked: $(READY)
	mkdir -p build/checked
	git ls-files --cached --others --exclude-standard | tar -cf - -T - | tar -xf - -C build/checked
	cd build/checked && LOSSREG_CHECKED=1 ../../$(BIN)/python setup.py --quiet build_ext --inplace
	cd build/checked && PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so.6)" \
		../../$(BIN)/python -m pytest -q -n auto --dist worksteal -m "not long" \
		$(CHECKED_TESTS:%=tests/test_%.py)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint $(filter %.pyx %.pxd %.pxi,$(COMPILED))
	$(BIN)/mypy

# The manual, into site/. Any warning fails it.
docs: $(READY)
	$(BIN)/mkdocs build

# The sdist and a wheel, into dist/. On Linux, auditwheel checks that the wheel needs no library
# but the C library, and tags it for the oldest one that it can run on.
wheel: $(INSTALLED)
	rm -rf dist
	$(BIN)/python -m build
ifeq ($(shell uname),Linux)
	PATH="$(BIN):$$PATH" auditwheel repair --wheel-dir dist dist/*-linux_*.whl
	rm dist/*-linux_*.whl
endif

# Installing compiles the solvers too.
$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(READY)

$(READY): $(COMPILED) | $(INSTALLED)
	@if [ ! -f $@ ] || [ -n "$$(find $(COMPILED) -newer $@)" ]; then \
		$(BIN)/python setup.py --quiet build_ext --inplace; fi
	touch $@

# The other solvers, for the benchmarks. R comes from conda-forge, so this needs micromamba.
peers: $(READY)
	$(BIN)/python -m pip install --quiet numba
	$(BIN)/python -m pip install --quiet --no-deps skglm l0bnb celer pyprimal sortedl1
	$(BIN)/python -m pip install --quiet glum pygam
	$(PYTHON) -m venv .peers/adelie
	.peers/adelie/bin/python -m pip install --quiet adelie
	micromamba create --yes --quiet --prefix "$(CURDIR)/.peers/r" --channel conda-forge \
		r-base r-glmnet r-quantreg r-leaps r-igraph
