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

# The tests with many processes run one at a time, and often wait. Tests that only compute take up what that leaves idle.
CROWDED := tests/cluster tests/tuning tests/engine/test_update.py
FILLING := tests/kernels tests/engine/test_scale.py

# Those processes would each compile the source again.
unexport PYTHONDONTWRITEBYTECODE

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist worksteal --durations 10 $(addprefix --ignore=,$(CROWDED) $(FILLING))
	nice -n 19 $(BIN)/pytest --quiet $(FILLING) & \
	$(BIN)/pytest --durations 10 $(CROWDED); status=$$?; wait $$! && exit $$status

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# On a GPU, every test runs the Triton kernels and DALI's GPU operators, and those marked `gpu` join in.
# To use an environment that is there already: make gpu-check BIN=/its/bin INSTALLED=
gpu-check: $(INSTALLED)
	$(BIN)/python -c 'import torch; raise SystemExit(0 if torch.cuda.is_available() else "torch finds no GPU")'
	$(BIN)/python -m pytest --numprocesses 4 --dist worksteal -rs --ignore=tests/cluster --ignore=tests/tuning
