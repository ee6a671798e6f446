# Each target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CSRC := ragged/_kernels/csrc

.PHONY: demo test sweep bench lint clean

demo: $(VENV)/.installed
	$(BIN)/python examples/histograms.py

test: $(VENV)/.tools
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

sweep: $(VENV)/.tools
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal -m sweep

bench: $(VENV)/.tools
	$(BIN)/python -m benchmarks

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

clean:
	rm -rf $(VENV) build histograms.png

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Editable, so only a change to the C++ needs a new install.
$(VENV)/.installed: pyproject.toml $(wildcard $(CSRC)/*) | $(BIN)/python
	@echo "Installing ragged and compiling its kernels. This takes a minute or two."
	$(BIN)/python -m pip install --quiet --editable ".[examples]"
	touch $@

$(VENV)/.tools: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --group dev
	touch $@
