# `make help` lists the targets. Each one installs what it needs into $(VENV) on first use.

WORKFLOW ?= workflows/sample.yaml
FRAMEWORK ?= tensorflow
VENV ?= .venv
TORCH_VENV ?= .venv-torch
PYTHON ?= >=3.10,<3.12
NP ?= 1
ARGS ?=
MOVIELENS ?= ml-latest-small
MOVIELENS_URL ?= https://files.grouplens.org/datasets/movielens/$(MOVIELENS).zip
MOVIELENS_DIR ?= data/movielens
IMAGE ?= tiercel

BIN := $(VENV)/bin
UV := .tools/bin/uv
export UV_COMPILE_BYTECODE ?= 1
LOCK := requirements/lock.txt
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --constraints $(LOCK)
EXTRAS := delta faiss postgresql ray s3 serve text torch tune
WORKFLOW_DATA := $(patsubst $(CURDIR)/workflows/%,data/sample/%,$(filter $(abspath workflows/sample.yaml workflows/shop.yaml workflows/offers.yaml),$(abspath $(WORKFLOW))))
RANKS := $(filter-out 1,$(NP))
HAS_GPU ?= $(shell nvidia-smi --list-gpus 2>/dev/null | grep -m1 -o ^GPU)

# What runs the job.
ifeq ($(FRAMEWORK),torch)
JOB_SETUP := setup-torch
TIERCEL := $(TORCH_VENV)/bin/tiercel
LAUNCH = $(TORCH_VENV)/bin/torchrun --standalone --nproc-per-node $(NP) -m tiercel
JOB_ARGS := --set training.framework=torch
JOB_IMAGE := $(IMAGE):torch
IMAGE_LAUNCH = torchrun --standalone --nproc-per-node $(NP) -m tiercel
else ifeq ($(FRAMEWORK),tensorflow)
JOB_SETUP := setup
TIERCEL := $(BIN)/tiercel
LAUNCH = $(BIN)/horovodrun -np $(NP) $(HOROVOD_ARGS) $(TIERCEL)
LAUNCH_SETUP := setup-horovod
JOB_IMAGE := $(IMAGE):gpu
IMAGE_LAUNCH = horovodrun -np $(NP) $(HOROVOD_ARGS) tiercel
else
$(error FRAMEWORK is tensorflow or torch, not "$(FRAMEWORK)")
endif

.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
.NOTPARALLEL:
.PHONY: help setup setup-torch setup-horovod setup-extras setup-sharding setup-all lock preprocess train movielens test test-all \
	test-gpu lint bench bench-gpu docker docker-torch docker-run docker-test-gpu docker-cpu docker-cpu-run docker-server docker-serve

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-16s %s\n", $$1, $$2}' Makefile

# Set-up

setup: $(VENV)/.has-base $(if $(HAS_GPU),$(VENV)/.has-gpu) ## Install Tiercel with TensorFlow, and CUDA 11 if there is a GPU
setup-torch: $(TORCH_VENV)/.has-torch ## Install Tiercel with PyTorch on Python 3.12, in an environment of its own
setup-horovod: $(VENV)/.has-horovod ## Also compile Horovod (needs g++; with Open MPI installed, it supports MPI too)
setup-extras: $(VENV)/.has-extras ## Also install every extra that needs no compiler, PyTorch included
setup-sharding: $(if $(filter torch,$(FRAMEWORK)),$(TORCH_VENV),$(VENV))/.has-torchrec ## Also install TorchRec, to shard embeddings; FRAMEWORK=torch puts it in that environment
setup-all: setup-extras setup-horovod $(VENV)/.has-torchrec ## Install everything

lock: | $(UV) ## Bring the lock files in line with pyproject.toml; ARGS=--upgrade moves every version
	$(UV) pip compile --quiet pyproject.toml --universal --python-version 3.10 --no-header --no-annotate \
		$(addprefix --extra ,$(EXTRAS) gpu) $(addprefix --group ,test test-extras lint) -o $(LOCK) $(ARGS)
	$(UV) pip compile --quiet pyproject.toml --no-config --python-version 3.12 --python-platform x86_64-manylinux_2_28 \
		--no-header --no-annotate --overrides requirements/torch-overrides.txt \
		$(addprefix --extra ,$(EXTRAS)) --group test -o requirements/torch-lock.txt $(ARGS)

$(UV):
	@sh requirements/install-uv.sh .tools

$(BIN)/python: | $(UV)
	@$(UV) venv --quiet --seed --no-project --python '$(PYTHON)' $(VENV) || { \
		echo "Tiercel needs Python 3.10 or 3.11, and uv could neither find nor download one." >&2; \
		echo "Install one, then run: make setup PYTHON=/path/to/python3.11" >&2; exit 1; }

$(VENV)/.has-base: pyproject.toml $(LOCK) | $(BIN)/python $(UV)
	@echo "Installing into $(VENV) (about 3 GB the first time)"
	@$(INSTALL) --editable '.[serve,tune]' --group test
	@touch $@

$(TORCH_VENV)/.has-torch: pyproject.toml $(wildcard requirements/torch-*.txt) | $(UV)
	@echo "Installing into $(TORCH_VENV) (about 6 GB the first time)"
	@UV=$(UV) sh requirements/install-torch.sh $(TORCH_VENV) --editable . --group test
	@touch $@

$(VENV)/.has-gpu: $(VENV)/.has-base | $(UV)
	@echo "Found a GPU: installing CUDA 11 for TensorFlow (about 3 GB)"
	@$(INSTALL) --requirements pyproject.toml --extra gpu
	@touch $@

# pip installs PyTorch because it follows the machine's pip configuration, which may name a small CPU build.
$(VENV)/.has-extras: $(VENV)/.has-base | $(UV)
	$(BIN)/pip install --quiet --no-compile --constraint $(LOCK) torch
	$(INSTALL) --requirements pyproject.toml $(addprefix --extra ,$(EXTRAS)) --group test-extras
	@touch $@

$(VENV)/.has-torchrec: $(VENV)/.has-extras
	sh requirements/install-torchrec.sh $(VENV)
	@touch $@

ifneq ($(TORCH_VENV),$(VENV))
$(TORCH_VENV)/.has-torchrec: $(TORCH_VENV)/.has-torch
	sh requirements/install-torchrec.sh $(TORCH_VENV)
	@touch $@
endif

# The sentence encoder that tests use.
$(VENV)/.has-encoder: $(VENV)/.has-extras
	$(BIN)/python -c 'from sentence_transformers import SentenceTransformer as S; S("sentence-transformers/all-MiniLM-L6-v2")'
	@touch $@

$(VENV)/.has-lint: $(VENV)/.has-base | $(UV)
	$(INSTALL) --group lint
	@touch $@

# Exchanging gradients between GPUs needs NCCL, and compiling against that needs CUDA 11's nvcc. This NCCL gets a folder
# of its own, because among the packages it would overwrite PyTorch's.
NCCL_ROOT = $(VENV)/horovod-nccl
NCCL_FOLDER = $(NCCL_ROOT)/nvidia/nccl
HAS_NVCC ?= $(shell nvcc --version 2>/dev/null | grep -o 'release 11')
WITH_NCCL = $(and $(HAS_GPU),$(HAS_NVCC),HOROVOD_GPU_OPERATIONS=NCCL HOROVOD_NCCL_LINK=SHARED HOROVOD_NCCL_HOME=$(abspath $(NCCL_FOLDER)))

# No cache: a wheel built earlier may lack TensorFlow or MPI. Delete this target's file to build again.
$(VENV)/.has-horovod: | setup $(UV)
	@command -v g++ >/dev/null || { echo "Horovod needs g++. On Debian or Ubuntu: apt-get install g++" >&2; exit 1; }
	$(UV) pip install --quiet --python $(BIN)/python --group horovod-build
	$(if $(WITH_NCCL),$(UV) pip install --quiet --python $(BIN)/python --target $(NCCL_ROOT) nvidia-nccl-cu11==2.21.5)
	$(if $(WITH_NCCL),ln -sf libnccl.so.2 $(NCCL_FOLDER)/lib/libnccl.so,$(if $(HAS_GPU),@echo "There is no nvcc of CUDA 11: building Horovod without NCCL" >&2))
	@echo "Compiling Horovod, which takes a few minutes"
	PATH="$(abspath $(BIN)):$$PATH" MAKEFLAGS=-j$$(nproc) $(WITH_NCCL) \
		HOROVOD_WITH_TENSORFLOW=1 HOROVOD_WITH_GLOO=1 HOROVOD_WITHOUT_PYTORCH=1 HOROVOD_WITHOUT_MXNET=1 \
		$(UV) pip install --quiet --python $(BIN)/python --no-cache --no-build-isolation-package horovod --reinstall-package horovod \
		--requirements pyproject.toml --extra horovod
	@touch $@

# The job

preprocess: $(JOB_SETUP) $(WORKFLOW_DATA) ## Preprocess WORKFLOW (default: the built-in sample); ARGS go to tiercel
	$(TIERCEL) preprocess "$(WORKFLOW)" $(ARGS)

train: $(JOB_SETUP) $(WORKFLOW_DATA) $(if $(RANKS),$(LAUNCH_SETUP) preprocess) ## Train WORKFLOW, preprocessing first if needed; NP=4 uses 4 ranks, FRAMEWORK=torch PyTorch
	$(if $(RANKS),$(LAUNCH) train,$(TIERCEL) run) "$(WORKFLOW)" $(JOB_ARGS) $(ARGS)

data/sample/sample.yaml data/sample/shop.yaml data/sample/offers.yaml: | $(JOB_SETUP)
	@$(TIERCEL) demo $(@D) >/dev/null

movielens: ## Download MovieLens into data/movielens; MOVIELENS=ml-25m gets the large one
	python3 data/download_movielens.py "$(MOVIELENS_URL)" "$(MOVIELENS_DIR)"

# Checks

test: setup ## Run the tests that are not marked slow; ARGS go to pytest
	$(BIN)/pytest -m "not slow" --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

test-all: setup-all $(VENV)/.has-encoder ## Run every test, with every extra installed
	$(BIN)/pytest $(ARGS)

test-gpu: setup-torch ## Run PyTorch's tests that need an NVIDIA GPU
	$(TORCH_VENV)/bin/python -m pytest -m gpu tests/frameworks/torch $(ARGS)

lint: $(VENV)/.has-lint ## Check style, types, imports and the Dockerfiles
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/hadolint docker/Dockerfile*

bench: setup ## Measure Tiercel beside stock Merlin; ARGS=--help lists the options
	$(BIN)/python benchmarks/compare.py $(ARGS)

bench-gpu: setup-torch ## Measure PyTorch on a GPU, beside stock Merlin and plain PyTorch
	$(UV) pip install --quiet --python $(TORCH_VENV)/bin/python --constraints requirements/torch-lock.txt pytorch-lightning
	$(TORCH_VENV)/bin/python benchmarks/gpu.py $(ARGS)

# Containers. The checkout is mounted at /workspace, and what a run writes there belongs to the caller.

GPUS ?= all
RUN_DIR ?= runs/sample
PORT ?= 8000
DOCKER_RUN = docker run --rm --init --ipc=host --ulimit memlock=-1 --user "$$(id -u):$$(id -g)" \
	--volume /etc/passwd:/etc/passwd:ro --volume "$(CURDIR):/workspace" --workdir /workspace --env HOME=/tmp $(DOCKER_ARGS)
DOCKER_SAMPLE = $(if $(filter-out $(wildcard $(WORKFLOW_DATA)),$(WORKFLOW_DATA)),$(DOCKER_RUN) $(1) tiercel demo data/sample)

docker: ## Build the GPU image, on merlin-tensorflow
	docker build --file docker/Dockerfile --tag $(IMAGE):gpu .

docker-torch: ## Build the PyTorch image
	docker build --file docker/Dockerfile.torch --tag $(IMAGE):torch .

docker-run: ## Run WORKFLOW in the GPU image, or with FRAMEWORK=torch in PyTorch's; NP=4 trains on 4 GPUs
	$(call DOCKER_SAMPLE,$(JOB_IMAGE))
	$(DOCKER_RUN) --gpus '$(GPUS)' $(JOB_IMAGE) tiercel $(if $(RANKS),preprocess,run) "$(WORKFLOW)" $(ARGS)
	$(if $(RANKS),$(DOCKER_RUN) --gpus '$(GPUS)' $(JOB_IMAGE) $(IMAGE_LAUNCH) train "$(WORKFLOW)" $(ARGS))

docker-test-gpu: ## Run the tests that need a GPU in the GPU image, which has cuDF
	$(DOCKER_RUN) --gpus '$(GPUS)' $(IMAGE):gpu \
		sh -c 'pip install --quiet --user httpx hypothesis pytest pytest-timeout && python -m pytest -m gpu'

docker-cpu: ## Build the slim CPU image
	docker build --file docker/Dockerfile.cpu --tag $(IMAGE):cpu .

docker-cpu-run: ## Run WORKFLOW in the CPU image
	$(call DOCKER_SAMPLE,$(IMAGE):cpu)
	$(DOCKER_RUN) $(IMAGE):cpu tiercel run "$(WORKFLOW)" $(ARGS)

docker-server: ## Build the light image, which only answers from a bundle
	docker build --file docker/Dockerfile.server --tag $(IMAGE):server .

# The bundle's parent is mounted, because a new bundle is swapped in by a rename.
docker-serve: ## Serve RUN_DIR/bundle from the light image, on PORT of this machine alone
	docker run --rm --init --user "$$(id -u):$$(id -g)" --publish 127.0.0.1:$(PORT):8000 --env TIERCEL_TOKEN \
		--volume "$(abspath $(RUN_DIR)):/models:ro" $(DOCKER_ARGS) $(IMAGE):server
