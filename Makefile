PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
TORCH := torch==2.13.0

.PHONY: run test pytest lint gpu-check gpu-sweep

# Status 1, 3 and 4 report a regressed, wrong or undecided case, which the dashboard is there to show.
run: $(VENV)/installed
	$(BIN)/poolbench run --suite quick || [ $$? -eq 1 -o $$? -eq 3 -o $$? -eq 4 ]
	$(BIN)/poolbench serve

test: lint pytest

pytest: $(VENV)/installed-dev
	$(BIN)/pytest -n auto --dist worksteal

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# These two install nothing, so they need no network: they use the virtual environment if there is one.
gpu-check gpu-sweep: export PYTHON := $(firstword $(wildcard $(CURDIR)/$(BIN)/python) $(PYTHON))
gpu-check gpu-sweep: export PYTHONPATH := $(subst $() ,:,$(strip $(abspath kernels bench service dashboards) $(PYTHONPATH)))

gpu-check:
	benchmarks/gpu-check.sh $(STEPS)

gpu-sweep:
	$(PYTHON) benchmarks/cuda_sweep.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(TORCH) -e .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(PIP_OPTIONS) $(TORCH) -e '.[dev]'
	touch $@ $(VENV)/installed
