# Each target makes its own virtual environment, .venv-<extra>, from nothing but Python.
PYTHON ?= python3
PYTEST = .venv-test/bin/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

# Modules are byte-compiled on first import, and the tests start many interpreters.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all lint bench docs notebooks clean

run: .venv-experiments/ready
	.venv-experiments/bin/python -m experiments.mle_vs_map

test: .venv-test/ready
	$(PYTEST)

test-all: .venv-test/ready
	$(PYTEST)

lint: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy

bench: .venv-bench/ready
	.venv-bench/bin/python -m experiments.benchmarks.peers $(ARGS)

docs: .venv-docs/ready
	.venv-docs/bin/mkdocs build --strict

notebooks: .venv-notebooks/ready
	.venv-notebooks/bin/jupyter lab notebooks

.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@

clean:
	rm -rf .venv-* results site dist
