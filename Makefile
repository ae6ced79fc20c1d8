PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed

# Tests start hundreds of processes, and each would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run install test suite simulation lint bench chaos

run: $(INSTALLED)
	$(BIN)/belfry up --demo

install: $(INSTALLED)

test: suite simulation

suite: $(INSTALLED)
	$(BIN)/pytest --durations 15 --numprocesses 3 --dist loadfile --no-loadscope-reorder -m "not slow"

simulation: $(INSTALLED)
	$(BIN)/python -m tests.simulation 1 100

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs two cores, a JDK, Maven and redis-server. ONLY="races routes" picks some of the benchmarks.
bench: $(INSTALLED)
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev,bench]'
	$(BIN)/python -m benchmarks $(ONLY)

SEEDS ?= 1 2 3 4 5 6 7 8 9 10
chaos: $(INSTALLED)
	$(BIN)/python -m tests.chaos.soak $(SEEDS)
	$(BIN)/python -m tests.chaos.repartition 1 2 3
	CAMPAIGN_SIZE=200000 $(BIN)/pytest -q -s --timeout 900 -m slow

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@
