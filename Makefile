# `make help` lists the targets. Each one installs what it needs into $(VENV) on first use.

WORKFLOW ?= workflows/sample.yaml
VENV ?= .venv
PYTHON ?= >=3.10,<3.12
NP ?= 1
ARGS ?=
MOVIELENS ?= ml-latest-small
MOVIELENS_URL ?= https://files.grouplens.org/datasets/movielens/$(MOVIELENS).zip
MOVIELENS_DIR ?= data/movielens
IMAGE ?= tiercel

BIN := $(VENV)/bin
UV := .tools/bin/uv
LOCK := requirements/lock.txt
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --constraints $(LOCK)
EXTRAS := delta faiss ray s3 serve
WORKFLOW_DATA := $(if $(filter $(abspath workflows/sample.yaml),$(abspath $(WORKFLOW))),data/sample/sample.yaml)
RANKS := $(filter-out 1,$(NP))

.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
.NOTPARALLEL:
.PHONY: help setup setup-horovod setup-extras setup-all lock preprocess train movielens test test-all test-gpu lint \
	bench docker docker-run docker-test-gpu docker-cpu docker-cpu-run

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-16s %s\n", $$1, $$2}' Makefile

# Set-up

setup: $(VENV)/.has-base ## Install Tiercel and its test tools, at the locked versions
setup-horovod: $(VENV)/.has-horovod ## Also compile Horovod (needs g++; with Open MPI installed, it supports MPI too)
setup-extras: $(VENV)/.has-extras ## Also install every extra that needs no compiler
setup-all: setup-extras setup-horovod ## Install everything

lock: | $(UV) ## Bring the lock file in line with pyproject.toml; ARGS=--upgrade moves every version
	$(UV) pip compile --quiet pyproject.toml --universal --python-version 3.10 --no-header --no-annotate \
		$(addprefix --extra ,$(EXTRAS)) $(addprefix --group ,test test-extras lint horovod-build) -o $(LOCK) $(ARGS)

$(UV):
	@sh requirements/install-uv.sh .tools

$(BIN)/python: | $(UV)
	@$(UV) venv --quiet --seed --no-project --python '$(PYTHON)' $(VENV) || { \
		echo "Tiercel needs Python 3.10 or 3.11, and uv could neither find nor download one." >&2; \
		echo "Install one, then run: make setup PYTHON=/path/to/python3.11" >&2; exit 1; }

$(VENV)/.has-base: pyproject.toml $(LOCK) | $(BIN)/python $(UV)
	@echo "Installing into $(VENV) (about 3 GB the first time)"
	@$(INSTALL) --editable '.[serve]' --group test
	@touch $@

$(VENV)/.has-extras: $(VENV)/.has-base | $(UV)
	$(INSTALL) --requirements pyproject.toml $(addprefix --extra ,$(EXTRAS)) --group test-extras
	@touch $@

$(VENV)/.has-lint: $(VENV)/.has-base | $(UV)
	$(INSTALL) --group lint
	@touch $@

# No cache: a wheel built earlier may lack TensorFlow or MPI. Delete this target's file to build again.
$(VENV)/.has-horovod: | $(VENV)/.has-base $(UV)
	@command -v g++ >/dev/null || { echo "Horovod needs g++. On Debian or Ubuntu: apt-get install g++" >&2; exit 1; }
	$(INSTALL) --group horovod-build
	@echo "Compiling Horovod, which takes a few minutes"
	PATH="$(abspath $(BIN)):$$PATH" MAKEFLAGS=-j$$(nproc) \
		HOROVOD_WITH_TENSORFLOW=1 HOROVOD_WITH_GLOO=1 HOROVOD_WITHOUT_PYTORCH=1 HOROVOD_WITHOUT_MXNET=1 \
		$(INSTALL) --no-cache --no-build-isolation-package horovod --reinstall-package horovod \
		--requirements pyproject.toml --extra horovod
	@touch $@

# The job

preprocess: setup $(WORKFLOW_DATA) ## Preprocess WORKFLOW (default: the built-in sample); ARGS go to tiercel
	$(BIN)/tiercel preprocess "$(WORKFLOW)" $(ARGS)

train: setup $(WORKFLOW_DATA) $(if $(RANKS),setup-horovod preprocess) ## Train WORKFLOW, preprocessing first if needed; NP=4 uses 4 Horovod ranks
	$(if $(RANKS),$(BIN)/horovodrun -np $(NP) $(HOROVOD_ARGS) $(BIN)/tiercel train,$(BIN)/tiercel run) "$(WORKFLOW)" $(ARGS)

data/sample/sample.yaml: | setup
	@$(BIN)/tiercel demo $(@D) >/dev/null

movielens: ## Download MovieLens into data/movielens; MOVIELENS=ml-25m gets the large one
	python3 data/download_movielens.py "$(MOVIELENS_URL)" "$(MOVIELENS_DIR)"

# Checks

test: setup ## Run the tests that are not marked slow; ARGS go to pytest
	$(BIN)/pytest -m "not slow" $(ARGS)

test-all: setup-all ## Run every test, with every extra installed
	$(BIN)/pytest $(ARGS)

test-gpu: setup ## Run the tests that need an NVIDIA card
	$(BIN)/pytest -m gpu $(ARGS)

lint: $(VENV)/.has-lint ## Check style, types, imports and the Dockerfiles
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/hadolint docker/Dockerfile docker/Dockerfile.cpu

bench: setup ## Measure Tiercel beside stock Merlin; ARGS=--help lists the options
	$(BIN)/python benchmarks/compare.py $(ARGS)

# Containers. The checkout is mounted at /workspace, and what a run writes there belongs to the caller.

GPUS ?= all
DOCKER_RUN = docker run --rm --init --ipc=host --ulimit memlock=-1 --user "$$(id -u):$$(id -g)" \
	--volume /etc/passwd:/etc/passwd:ro --volume "$(CURDIR):/workspace" --workdir /workspace --env HOME=/tmp $(DOCKER_ARGS)
DOCKER_SAMPLE = $(if $(filter-out $(wildcard $(WORKFLOW_DATA)),$(WORKFLOW_DATA)),$(DOCKER_RUN) $(1) tiercel demo data/sample)

docker: ## Build the GPU image, on merlin-tensorflow
	docker build --file docker/Dockerfile --tag $(IMAGE):gpu .

docker-run: ## Run WORKFLOW in the GPU image; NP=4 trains on 4 GPUs with horovodrun
	$(call DOCKER_SAMPLE,$(IMAGE):gpu)
	$(DOCKER_RUN) --gpus '$(GPUS)' $(IMAGE):gpu tiercel $(if $(RANKS),preprocess,run) "$(WORKFLOW)" $(ARGS)
	$(if $(RANKS),$(DOCKER_RUN) --gpus '$(GPUS)' $(IMAGE):gpu horovodrun -np $(NP) $(HOROVOD_ARGS) tiercel train "$(WORKFLOW)" $(ARGS))

docker-test-gpu: ## Run the tests that need a card in the GPU image, which has cuDF
	$(DOCKER_RUN) --gpus '$(GPUS)' $(IMAGE):gpu \
		sh -c 'pip install --quiet --user httpx hypothesis pytest pytest-timeout && python -m pytest -m gpu'

docker-cpu: ## Build the slim CPU image
	docker build --file docker/Dockerfile.cpu --tag $(IMAGE):cpu .

docker-cpu-run: ## Run WORKFLOW in the CPU image
	$(call DOCKER_SAMPLE,$(IMAGE):cpu)
	$(DOCKER_RUN) $(IMAGE):cpu tiercel run "$(WORKFLOW)" $(ARGS)
