PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadgroup --no-loadscope-reorder

# The extra that this machine's accelerator needs. `make run ACCELERATOR=` installs none.
DRIVER = $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null \
	| sed -n '1s/^\([0-9][0-9]*\)\..*/\1/p')
GPU = $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo cuda || echo cuda12))
TPU = $(shell $(BIN)/python -c 'from jax._src import hardware_utils as h; \
	print("tpu" * bool(h.num_available_tpu_chips_and_device_id()[0]))')
ACCELERATOR ?= $(or $(GPU),$(TPU))

.PHONY: run demo lint lint-page docs test test-fast bench weights setup accelerator peer cross-compiler lock

run: accelerator  ## Train, score, report and export on the simulated audience.
	$(BIN)/python -m experiments.launch --config=quickstart --workdir=runs/quickstart

demo: setup  ## Tile a generated video, and serve it with a simulated audience.
	$(BIN)/python -m experiments.demo $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lint-page: node_modules/.package-lock.json  ## Lint and type-check the JavaScript. It needs Node.js.
	npm run --silent lint

node_modules/.package-lock.json: package-lock.json
	npm ci --silent

docs: setup  ## Build the manual into site/. A broken link is an error.
	$(BIN)/mkdocs build --strict

test: setup  ## Check everything. FOVJAX_RAW_DIR=DIR adds the tests on real traces.
	$(MAKE) --no-print-directory --jobs=2 lint docs
	$(PYTEST)

test-fast: setup  ## Run only the quick tests.
	$(PYTEST) -m 'not slow'

# ARGS names the parts, as in ARGS="job h100". With none named, the default ones need PyTorch.
PARTS = $(or $(filter-out -%,$(firstword $(ARGS))),cpu) $(ARGS)
bench: $(if $(filter gpu cpu sweep transformer convlstm,$(PARTS)),peer) \
		$(if $(filter h100 kernels,$(PARTS)),cross-compiler) accelerator  ## Time fovjax beside PyTorch.
	$(BIN)/python -m experiments.benchmarks $(ARGS)

weights: accelerator  ## Train the shipped models on the data sets in RAW_DIR, and put them in the package.
	$(BIN)/python -m experiments.launch --config=crowd:shipped --workdir=runs/shipped \
		--config.data.raw_dir='$(RAW_DIR)' $(ARGS)
	rm -rf fovjax/pretrained
	cp -R runs/shipped/export fovjax/pretrained

setup: .venv/installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("fovjax needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# One pip waits for the index and unpacks in turn, so several of them share the lock's lines.
.venv/installed: requirements.lock pyproject.toml | $(BIN)/pip
	(grep -v '^#' requirements.lock; echo --editable=.) | tr '\n' '\0' \
		| xargs -0 -n 40 -P 8 $(INSTALL) --no-deps --no-compile
	touch $@

accelerator: setup  ## Install JAX's build for the GPU or TPU, if there is one.
	$(foreach extra,$(ACCELERATOR),$(INSTALL) --constraint requirements.lock --editable '.[$(extra)]')

peer: .venv/peer/installed  ## PyTorch, for the benchmarks.

# In a folder of its own: it pins a Triton and CUDA libraries, which would replace ours and JAX's.
.venv/peer/installed: | $(BIN)/pip
	rm -rf $(@D)
	$(INSTALL) --no-compile --no-warn-conflicts --target $(@D) torch==2.13.0
	touch $@

cross-compiler: .venv/cross-compiler/installed  ## What compiles for an H100 with no GPU (Linux).

# In a folder of its own: where JAX finds its CUDA plugin and no GPU, every command logs an error.
.venv/cross-compiler/installed: JAX = $(shell $(BIN)/python -c 'from importlib.metadata import version; print(version("jax"))')
.venv/cross-compiler/installed: .venv/installed
	rm -rf $(@D)
	$(INSTALL) --no-deps --no-compile --target $(@D) jax-cuda13-plugin==$(JAX) \
		jax-cuda13-pjrt==$(JAX) 'nvidia-cuda-nvcc==13.0.*' 'nvidia-nvvm==13.0.*' jax-triton==0.3.1
	touch $@

lock:  ## Pin the dependencies anew. Needs uv.
	uv pip compile pyproject.toml --extra saliency --extra serve --group dev --universal \
		--python-version 3.11 --no-annotate --custom-compile-command 'make lock' --quiet --output-file requirements.lock
