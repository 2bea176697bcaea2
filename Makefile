# Each target sets up what it needs in $(VENV). ARGS goes to the program that the target runs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := $(shell find custom_kernels -type f) ms_ops/sim/symbols.txt setup.py
LIBRARY := ms_ops/_lib/libms_ops_cpu.so

.PHONY: install train train-cards test test-all bench bench-eager lint test-install test-hyper-parallel test-zoo train-zoo bench-zoo

# In two steps, because pip builds the library the first time.
install: $(VENV)/.installed
	@$(MAKE) --no-print-directory --silent $(LIBRARY)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'setuptools>=70.1' 'mindspore>=2.10,<2.11'
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[dev]'
	touch $@

$(LIBRARY): $(SOURCES)
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@

train: install
	$(BIN)/python examples/train_moe.py $(ARGS)

train-cards: install
	$(BIN)/python -m ms_ops.sim --cards 8 examples/train_moe.py --config configs/train_cards.yaml $(ARGS)

PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist worksteal
export OP

# The quick tests, or with OP=rope every test of that family.
test: install
	$(PYTEST) --quick $(if $(value OP),--family="$$OP") $(ARGS)

test-all: install
	$(PYTEST) $(ARGS)

# Without ARGS it ends with a whole MoE layer.
# PyTorch and the chart are optional: $(BIN)/pip install --editable '.[bench]'
bench: install
	$(BIN)/python -m benchmarks $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.moe_layer)

bench-eager: install
	$(BIN)/python -m benchmarks.eager CPU
	$(BIN)/python -m ms_ops.sim -m benchmarks.eager Ascend
	$(BIN)/python -m benchmarks.eager_memory CPU $(ARGS)
	$(BIN)/python -m ms_ops.sim --timeout 7200 -m benchmarks.eager_memory Ascend $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test-install: install
	.ci/install-check $(BIN)/python

# pip cannot install HyperParallel, so this takes a checkout of it.
export HYPER_PARALLEL
test-hyper-parallel: install
	$(if $(value HYPER_PARALLEL),,$(error give the folder: make test-hyper-parallel HYPER_PARALLEL=path/to/hyper-parallel))
	$(BIN)/python -m pytest tests_st/dtensors/with_the_library.py --capture=no $(ARGS)

# The model libraries live in a thin environment of their own, which sees the packages of $(VENV) too.
ZOO ?= .venv-zoo
PACKAGES_OF = $$($(1)/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
# mindformers' dependencies are large: compile only the modules that are imported, and keep those.
ZOO_PYTHON := PYTHONDONTWRITEBYTECODE= $(ZOO)/bin/python

$(ZOO)/.installed: tests_st/zoo/requirements.txt tests_st/zoo/requirements-no-deps.txt | $(VENV)/.installed
	$(BIN)/python -m venv --without-pip $(ZOO)
	printf '%s\n' "$(call PACKAGES_OF,$(VENV))" "$(CURDIR)" > "$(call PACKAGES_OF,$(ZOO))/main.pth"
	$(ZOO_PYTHON) -m pip install --quiet --no-compile --no-warn-conflicts --requirement tests_st/zoo/requirements.txt
	$(ZOO_PYTHON) -m pip install --quiet --no-compile --no-deps --requirement tests_st/zoo/requirements-no-deps.txt
	touch $@

test-zoo: install $(ZOO)/.installed
	$(ZOO_PYTHON) -m pytest tests_st/zoo --numprocesses 2 --dist loadfile $(ARGS)

train-zoo: install $(ZOO)/.installed
	$(ZOO_PYTHON) -m ms_ops.sim --cards 4 --rank-memory 1.5 examples/train_zoo.py $(ARGS)

bench-zoo: install $(ZOO)/.installed
	$(ZOO_PYTHON) -m benchmarks.zoo $(ARGS)

.PHONY: sanitized-launcher stress stress-quick stress-cards test-arm
NATIVE_STRESS := --no-print-directory --jobs $(shell nproc) --output-sync=line --file tests_st/stress/native/Makefile

sanitized-launcher: install
	CXXFLAGS='-O1 -g1 -fsanitize=address' LDFLAGS=-fsanitize=address $(BIN)/python setup.py --quiet build_ext \
		--only-launcher --build-lib build/stress/launcher --build-temp build/stress/launcher-objects

stress-quick: install sanitized-launcher
	$(MAKE) $(NATIVE_STRESS) quick
	$(BIN)/python -m pytest tests_st/stress -m 'not full' --numprocesses 2 --dist loadfile $(ARGS)

# One test at a time, as those on large tensors take 15 GiB.
stress: install sanitized-launcher
	$(MAKE) $(NATIVE_STRESS) full CALLS='3000 30 3'
	$(BIN)/python -m pytest tests_st/stress $(ARGS)
	$(MAKE) --no-print-directory stress-cards
	$(BIN)/python -m tests_st.stress.contention

stress-cards: install $(ZOO)/.installed
	$(ZOO_PYTHON) -m pytest tests_st/zoo/stress_eight_cards.py --capture=no

test-arm:
	$(MAKE) $(NATIVE_STRESS) arm
