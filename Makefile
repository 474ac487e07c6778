PYTHON ?= python3
BIN := .venv/bin

.PHONY: run lint test bench weights setup lock

run: setup  ## Train, score, report and export on the simulated audience.
	$(BIN)/python -m experiments.launch --config=quickstart --workdir=runs/quickstart

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint  ## Lint, type-check and test. FOVJAX_RAW_DIR=DIR adds the tests on real traces.
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

bench: setup  ## Time fovjax beside PyTorch. ARGS="growth scale" runs other parts.
	$(BIN)/python -c 'import torch' 2>/dev/null || $(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/python -m experiments.benchmarks $(ARGS)

weights: setup  ## Train the shipped models on the data sets in RAW_DIR, and put them in the package.
	$(BIN)/python -m experiments.launch --config=crowd:shipped --workdir=runs/shipped \
		--config.data.raw_dir='$(RAW_DIR)' $(ARGS)
	rm -rf fovjax/pretrained
	cp -R runs/shipped/export fovjax/pretrained

setup: .venv/installed

.venv/installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("fovjax needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps --no-compile --requirement requirements.lock --editable .
	touch $@

lock:  ## Pin the dependencies anew. Needs uv.
	uv pip compile pyproject.toml --extra saliency --group dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command 'make lock' --quiet --output-file requirements.lock
