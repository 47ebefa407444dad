# Every target sets up what it needs in .venv.
PYTHON ?= python3
OUT ?= build/gpu-check
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
HAS_CARD := $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes)
# With no card here, one GPU target is enough to develop against, and saves minutes.
TARGETS := TORCH_CUDA_ARCH_LIST='$(or $(TORCH_CUDA_ARCH_LIST),$(if $(HAS_CARD),,9.0))'
BUILD := $(TARGETS) $(BIN)/python setup.py --quiet build_ext --inplace
# pip keeps at most one core busy, so the modules compile while it installs.
SIDE_BY_SIDE := $(MAKE) --no-print-directory --jobs 2
# The tests' workers fill the cores, so further threads would only spin while they wait.
NO_SPINNING := OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 TORCHINDUCTOR_COMPILE_THREADS=1
# Triton 3.6, which the oldest torch brings, cannot interpret kernels with a later NumPy.
TORCH_oldest := 'torch==2.11.*' 'numpy<2.4'
TORCH_newest := --upgrade-package torch
NATIVE := $(shell find csrc tests/native tests/gpu bench -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
BENCH := $(BIN)/pytest -q --benchmark-quiet --benchmark-min-time=0 --benchmark-max-time=1
WARNINGS := -std=c++17 -fsyntax-only -Wall -Wextra -Werror -Icsrc
# This is the CPU's code as one unit. csrc/cpu/kernels.h explains the number of the instruction set.
CPU_KERNELS := $(addprefix -include ,$(wildcard csrc/cpu/ops/*.cpp csrc/row_ops/*.h)) \
  csrc/arguments.cpp -DHYPERBOLIC_SETS=3
GPU_COMMANDS := gpu-check gpu-check-hard gpu-tune

.PHONY: demo demo-modules test test-full test-torch lint docs format bench build clean
.PHONY: gpu-budget gpu-modules gpu-rehearsal $(GPU_COMMANDS)

demo:
	$(SIDE_BY_SIDE) .venv/.packages demo-modules
	$(BIN)/hyperbolic demo

# With no card here, the demo has no use for the CUDA module, which takes minutes to build.
demo-modules: .venv/.tools
	$(if $(HAS_CARD),,HYPERBOLIC_BUILD_CUDA=0) $(BUILD)

test: build
	$(NO_SPINNING) $(BIN)/pytest -q -n auto --dist worksteal --durations 10 -m 'not full'

test-full: build
	$(NO_SPINNING) $(BIN)/pytest -q -n auto --dist worksteal

test-torch: test-torch-oldest test-torch-newest

# PyPI's build, in an environment of its own. The compiled modules serve every version of torch.
test-torch-%: build
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python build/torch-$*
	$(BIN)/uv pip install --quiet --python build/torch-$* -r pyproject.toml --extra dev $(TORCH_$*)
	build/torch-$*/bin/python -c 'import torch; print("torch", torch.__version__)'
	PYTHONPATH='$(CURDIR)' build/torch-$*/bin/python -m pytest -q -n auto --dist worksteal \
	  -m 'not full' tests/ops tests/dropin

lint: build docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --cache-dir build/imports
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	$(CXX) $(WARNINGS) -isystem $$($(BIN)/python -c 'import pybind11; print(pybind11.get_include())') \
	  -isystem $$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))') csrc/cpu/module.cpp
	$(CXX) $(WARNINGS) $(CPU_KERNELS) -DHYPERBOLIC_SET=0
ifeq ($(shell uname -m),x86_64)
	$(CXX) $(WARNINGS) $(CPU_KERNELS) -DHYPERBOLIC_SET=1 -march=haswell
	$(CXX) $(WARNINGS) $(CPU_KERNELS) -DHYPERBOLIC_SET=2 -march=skylake-avx512
endif

docs: .venv/.packages
	$(BIN)/zensical build --clean

format: .venv/.packages
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(NATIVE)

bench: build
	$(PIP) faiss-cpu pykeops
	$(BENCH) bench/test_ops.py bench/test_training.py --csv bench/results/cpu.csv
	$(BENCH) bench/test_embeddings.py --csv bench/results/embeddings.csv
	$(BENCH) bench/test_probes.py --csv bench/results/probes.csv
	$(BENCH) bench/test_ops.py --suite hyperboloid --csv bench/results/hyperboloid.csv
	$(BIN)/python -m bench.cliffs --csv bench/results/cliffs.csv
	$(BIN)/python -m bench.attention --csv bench/results/attention.csv
	$(BENCH) bench/test_ops.py --suite layers --csv bench/results/layers.csv
	$(BIN)/python -m bench.report

# Counts from the sm_90 machine code, with no GPU. `python -m bench.budget --help` shows more.
gpu-budget: build
	$(BIN)/python -m bench.budget --csv bench/results/gpu-budget.csv

# These use the Python that is there, and need no network. docs/gpu-checks.md describes them.
$(GPU_COMMANDS):
	$(PYTHON) -m tests.gpu.check $@ '$(OUT)' $(if $(REHEARSE),--rehearse)

# The modules for a GPU machine that has this version of Python, so that it need not build them.
gpu-modules:
	$(TARGETS) $(PYTHON) setup.py --quiet build_ext --inplace --force

gpu-rehearsal: build
	$(MAKE) -j1 --keep-going $(GPU_COMMANDS) PYTHON=$(BIN)/python REHEARSE=1

build:
	$(SIDE_BY_SIDE) .venv/.packages .venv/.built

.venv/.tools: constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) pip setuptools pybind11
	touch $@

.venv/.packages: .venv/.tools pyproject.toml
	HYPERBOLIC_BUILD_MODULES=0 $(PIP) --no-build-isolation --editable '.[dev]'
	touch $@

.venv/.built: .venv/.tools setup.py $(shell find csrc)
	$(BUILD)
	touch $@

clean:
	rm -rf build hyperbolic/*.so hyperbolic/*.sha256 hyperbolic/_cuda_warning.txt
	rm -f .venv/.tools .venv/.packages .venv/.built
