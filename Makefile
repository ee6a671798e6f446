# Each target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# A file of exact versions to install, such as .ci/oldest.txt. Without it, pip takes the newest.
PINS ?=
INSTALL := $(BIN)/python -m pip install --quiet --no-compile $(if $(PINS),--constraint $(PINS))
CSRC := ragged/_kernels/cpu/csrc
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal
# For `make sanitize`: how many shapes each kernel is tried on.
ROUNDS ?= 20
# For `make sweep`: N runs one of N shares of it, and K/N runs share K.
SHARE ?=
# For `make cuda`: the cards to compile for, as in 80;90. The driver compiles for any other.
ARCHITECTURES ?= 90
# For `make gpu`: 1 tries its steps on the CPU.
REHEARSE ?=
# For `make installs`: a Python, 3.12 or later, on which to try the newest JAX.
NEWEST ?=
# Packages are installed without bytecode. If none were saved, each new process would compile JAX.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test sweep sanitize cuda counts gpu installs bench docs lint clean

demo: $(VENV)/.installed
	$(BIN)/python examples/histograms.py

test: $(VENV)/.tools
	$(PYTEST)

sweep: $(VENV)/.tools
	$(PYTEST) $(if $(SHARE),--share=$(SHARE),--sweep)

sanitize: $(VENV)/.tools
	$(BIN)/python tools/sanitize.py --rounds $(ROUNDS)
	$(BIN)/python tools/sanitize_cuda.py --rounds $(ROUNDS)

# Builds only the CUDA kernels, with warnings as errors. The loader looks in build/cuda first.
cuda: $(VENV)/.nvcc
	PYTHONPATH=$(abspath $(VENV))/nvcc $(BIN)/python -m cmake -S ragged/_kernels/cuda/csrc \
	  -B build/cuda -DPython_EXECUTABLE=$(abspath $(BIN))/python -DRAGGED_WERROR=ON \
	  -DRAGGED_CUDA_ARCHITECTURES="$(ARCHITECTURES)"
	$(BIN)/python -m cmake --build build/cuda --parallel $(shell getconf _NPROCESSORS_ONLN)

counts: $(VENV)/.plugin
	PYTHONPATH=$(VENV)/plugin JAX_PLATFORMS=cpu $(BIN)/python tools/gpu_counts.py $(if $(CI),--budgeted)

# It installs nothing, because a machine with a GPU may have no network. Run `make cuda` first.
gpu:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) tools/gpu.py $(if $(REHEARSE),--rehearse)

installs:
	$(PYTHON) tools/check_installs.py $(if $(NEWEST),--newest $(NEWEST))

docs: $(VENV)/.tools
	$(INSTALL) --group docs
	$(BIN)/mkdocs build --site-dir build/site

bench: $(VENV)/.tools
	$(INSTALL) --group bench
	$(BIN)/python -m benchmarks

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

clean:
	rm -rf $(VENV) build *.png

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Editable, so only a change to the C++ needs a new install. jaxlib comes first, so that the kernels
# are built on its headers.
$(VENV)/.installed: pyproject.toml $(wildcard $(CSRC)/*) | $(BIN)/python
	@echo "Installing ragged and compiling its kernels. This takes two or three minutes."
	$(INSTALL) "pip>=25.3"
	$(INSTALL) jaxlib
	$(INSTALL) --editable ".[examples]"
	touch $@

$(VENV)/.tools: $(VENV)/.installed
	$(INSTALL) --group dev
	touch $@

# In a folder of its own, so that it replaces no package that JAX's CUDA plugin uses.
$(VENV)/.nvcc: $(VENV)/.tools
	$(INSTALL) --upgrade --target $(VENV)/nvcc --group cuda
	touch $@

# JAX's compiler for NVIDIA GPUs. It has a folder of its own, or JAX would look for a GPU each time.
$(VENV)/.plugin: $(VENV)/.tools
	version=$$($(BIN)/python -c "import jax; print(jax.__version__)") && \
	  $(INSTALL) --no-deps --upgrade --target $(VENV)/plugin \
	  jax-cuda13-plugin==$$version jax-cuda13-pjrt==$$version
	touch $@
