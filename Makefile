PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
# Every Airflow task is a new process, and without bytecode each would compile its imports again.
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt

.PHONY: install run test lint constraints

install: .venv/installed

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/installed: pyproject.toml constraints.txt | $(UV)
	$(INSTALL) --editable '.[demo]' --group dev
	touch $@

run: install
	$(BIN)/temporec run --data demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

constraints: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev --group peers pyproject.toml --output-file constraints.txt
