PYTHON ?= python3
BIN = .venv/bin
PEERS = $(patsubst benchmarks/peers/%.txt,.peers/%/installed,$(wildcard benchmarks/peers/*.txt))

.PHONY: paper test lint bench

paper: .venv/installed
	$(BIN)/steadyq paper

test: .venv/installed
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: .venv/installed $(PEERS)
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/step_cost.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# The peers need older libraries than steadyq does, and than each other.
.peers/%/installed: benchmarks/peers/%.txt
	$(PYTHON) -m venv .peers/$*
	.peers/$*/bin/pip install --quiet --requirement $<
	touch $@
