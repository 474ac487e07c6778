PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test setup lock

run: setup  ## Train, score, report and export on the simulated audience.
	$(BIN)/python -m experiments.launch --config=quickstart --workdir=runs/quickstart

test: setup  ## Lint, type-check and test. FOVJAX_RAW_DIR=DIR adds the tests on real traces.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

setup: .venv/installed

.venv/installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("fovjax needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps --no-compile --requirement requirements.lock --editable .
	touch $@

lock:  ## Pin the dependencies anew. Needs uv.
	uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command 'make lock' --quiet --output-file requirements.lock
