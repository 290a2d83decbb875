# Each target sets up what it needs: a virtual environment in .venv, and for `bench` the peers in .venv-peers.
PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
PEERS := .venv-peers
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-thorough test-slow test-gpu lint fuzz bench

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/python -m compileall -q graphc passes runtime
	touch $@

$(PEERS)/installed:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet torch==2.13.0 jax onnx onnxruntime setuptools
	touch $@

demo: $(VENV)/installed
	$(BIN)/python docs/examples/digits.py

test: $(VENV)/installed
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 8

test-thorough: $(VENV)/installed
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 8 -m 'thorough and not slow'

test-slow: $(VENV)/installed
	$(BIN)/pytest --quiet -m slow

test-gpu: $(VENV)/installed
	tests/gpu/run.sh $(BENCH) $(ARGS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p graphc
	$(BIN)/lint-imports

fuzz: $(VENV)/installed
	cd tests && $(BIN)/python -m fuzz --count 10000 --jobs 2 $(ARGS)
	cd tests && $(BIN)/python -m fuzz.sequences --count 3000 --jobs 2
	cd tests && $(BIN)/python -m fuzz.sharing --count 2000
	cd tests && $(BIN)/python -m fuzz.functions --count 5000 --jobs 2 --native-every 10
	cd tests && $(BIN)/python -m fuzz.eager --count 1000 --jobs 2
	GRAPHC_MUTATIONS=3000 $(BIN)/pytest --quiet --numprocesses 2 -k 'mutated or loads_whole' tests/graph tests/files

bench: $(VENV)/installed $(PEERS)/installed
	$(BIN)/python tests/benchmarks/run.py --peer-python $(PEERS)/bin/python $(ARGS)
	$(BIN)/python tests/benchmarks/eager.py --peer-python $(PEERS)/bin/python
	$(BIN)/python tests/benchmarks/sweep.py --peer-python $(PEERS)/bin/python
	$(BIN)/python tests/benchmarks/limits.py
	$(BIN)/python tests/benchmarks/first_step.py
	$(BIN)/python tests/benchmarks/standalone.py
