PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint schemas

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

.venv/bin/lipray: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .

.venv/installed: .venv/bin/lipray
	$(INSTALL) '.[dev]'
	touch $@
