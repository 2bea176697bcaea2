# Each target sets up what it needs in $(VENV). ARGS goes to the program that the target runs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := $(shell find custom_kernels -type f) setup.py
LIBRARY := ms_ops/_lib/libms_ops_cpu.so

.PHONY: install train train-cards test bench lint test-install

install: $(LIBRARY) $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(LIBRARY): $(SOURCES) | $(VENV)/.installed
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@

train: install
	$(BIN)/python examples/train_moe.py $(ARGS)

train-cards: install
	$(BIN)/python -m tests_st.ascend_sim --cards 8 examples/train_moe.py --config configs/train_cards.yaml $(ARGS)

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-install: install
	.ci/install-check $(BIN)/python
