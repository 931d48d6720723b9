PYTHON ?= python3
BIN = .venv/bin
SIMULATIONS = $(filter-out simulations/simulation_utils.py,$(wildcard simulations/*.py))

.PHONY: demo test browser-test postgresql-test lint docs wheel-test bench simulations clean

demo: .venv/.installed
	$(BIN)/steadfit lm examples/hbk.csv "Y ~ X1 + X2 + X3" --search --report hbk.html

test: .venv/.installed-test
	$(BIN)/python -m pytest -q -n auto --dist loadscope

# Needs Chromium on the PATH.
browser-test: .venv/.installed-test
	$(BIN)/python -m pytest -q -m browser tests

# Needs a server, whose connection string is in STEADFIT_TEST_POSTGRESQL. For a temporary one:
# .ci/with-postgresql make postgresql-test
postgresql-test: .venv/.installed-test
	$(BIN)/python -m pytest -q -m postgresql tests/persistence

lint: .venv/.installed-test .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes build/docs/index.html.
docs: .venv/.installed-docs
	$(BIN)/python docs/site/build_site.py

wheel-test:
	PYTHON=$(PYTHON) bash .ci/check-wheel

# To select benchmarks: make bench CASES="lm search"
bench: .venv/.installed-test
	$(BIN)/python benchmarks/run.py $(CASES)

simulations: .venv/.installed-test
	set -e; for script in $(SIMULATIONS); do $(BIN)/python $$script; done

clean:
	rm -rf .venv build hbk.html src/*.egg-info

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
