PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
TORCH := torch==2.13.0

.PHONY: run test pytest lint gpu-kit gpu-check gpu-sweep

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

STEPS ?= main
DEVICE ?= cuda
GPU_CHECK_FOLDER ?= gpu-check
GPU_KIT ?= gpu-kit
KIT_PYTHON ?= 3.12
# pip matches a platform exactly, so each glibc that a wheel may name is listed.
KIT_PLATFORMS := $(foreach glibc,17 24 26 27 28,--platform manylinux_2_$(glibc)_x86_64) --platform manylinux2014_x86_64

gpu-kit:
	rm -f "$(GPU_KIT)"/*.whl
	$(PYTHON) -m pip download --quiet --only-binary=:all: --python-version $(KIT_PYTHON) $(KIT_PLATFORMS) \
		--dest "$(GPU_KIT)" --requirement benchmarks/gpu_check/kit.txt

# These two need no network. They use the virtual environment if there is one.
gpu-check gpu-sweep: PYTHON := $(firstword $(wildcard $(BIN)/python) $(PYTHON))
gpu-check gpu-sweep: export PYTHONPATH := $(CURDIR)/kernels:$(CURDIR)/bench:$(CURDIR)/service:$(CURDIR)/dashboards:$(CURDIR)/benchmarks$(if $(PYTHONPATH),:$(PYTHONPATH))

gpu-check:
	exec $(PYTHON) -m gpu_check $(STEPS) --device $(DEVICE) --folder "$(GPU_CHECK_FOLDER)" --kit "$(GPU_KIT)" $(GPU_CHECK_SECONDS:%=--seconds %)

gpu-sweep:
	$(PYTHON) -m gpu_check.sweep $(SWEEP)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(TORCH) -e .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(PIP_OPTIONS) $(TORCH) -e '.[dev]'
	touch $@ $(VENV)/installed
