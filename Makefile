PYTHON ?= python3
GRID ?= data/grid/manifest.csv
MODEL ?= runs/models/grid-cpu
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint schemas bench

demo: .venv/bin/lipray
	$(BIN)/lipray demo

test: lint
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: .venv/bin/lipray
	$(BIN)/lipray schemas --out schemas

bench: .venv/installed | $(MODEL)
	@$(BIN)/python benchmarks/table.py $(MODEL) $(GRID) $(if $(PEERS),--peers $(PEERS)) $(OPTIONS)

runs/models/grid-cpu: | .venv/bin/lipray
	$(BIN)/lipray run jobs/grid-cpu.yaml --set data.source=$(GRID)

.venv/bin/lipray: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .

.venv/installed: .venv/bin/lipray
	$(INSTALL) '.[dev]'
	touch $@
