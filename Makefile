PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: serve test test-quick lint bench constraints

serve: $(VENV)/.service
	exec $(BIN)/gradfit serve $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 $(ARGS)

# The tests that run in process: they start no gradfit server, database server or browser.
test-quick: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 tests/app tests/ingest tests/models $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# Pins what the environment holds now. The torch pin has no suffix, so it admits CPU and CUDA builds.
constraints: $(VENV)/.bench
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gradfit needs Python 3.11 or newer; name one with PYTHON=")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.service: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing gradfit into $(VENV); the first time takes a few minutes."
	$(INSTALL) --editable '.[onnx,s3]'
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.service

$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) --editable '.[dev,bench]'
	@touch $@
