PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install demo test lint gpu-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/gatepool demo

# One test at a time, because those with several ranks already fill a small machine's cores.
test: $(INSTALLED)
	$(BIN)/pytest tests/kernels
	$(BIN)/pytest tests/engine/test_update.py
	$(BIN)/pytest --ignore tests/kernels --ignore tests/engine/test_update.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# On a GPU, every test runs the Triton kernels and DALI's GPU operators, and those marked `gpu` join in.
# To use an environment that is there already: make gpu-check BIN=/its/bin INSTALLED=
gpu-check: $(INSTALLED)
	$(BIN)/python -c 'import torch; raise SystemExit(0 if torch.cuda.is_available() else "torch finds no GPU")'
	$(BIN)/python -m pytest --numprocesses 4 --dist worksteal -rs
