# Every target sets up what it needs in .venv.
PYTHON ?= python3
OUT ?= build/gpu-check
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
NATIVE := $(shell find csrc tests/native -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
WARNINGS := -std=c++17 -fsyntax-only -Wall -Wextra -Werror -Icsrc

.PHONY: demo test test-full lint format bench gpu-check gpu-rehearsal build clean

demo: build
	$(BIN)/hyperbolic demo

test: build
	$(BIN)/pytest -q -n auto --dist worksteal --durations 10 -m 'not full'

test-full: build
	$(BIN)/pytest -q -n auto --dist worksteal

lint: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	$(CXX) $(WARNINGS) -isystem $$($(BIN)/python -c 'import pybind11; print(pybind11.get_include())') \
	  -isystem $$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))') csrc/cpu/module.cpp
	$(CXX) $(WARNINGS) -DHYPERBOLIC_KERNELS=checked csrc/cpu/kernels.cpp
ifeq ($(shell uname -m),x86_64)
	$(CXX) $(WARNINGS) -DHYPERBOLIC_KERNELS=checked -march=haswell csrc/cpu/kernels.cpp
	$(CXX) $(WARNINGS) -DHYPERBOLIC_KERNELS=checked -march=skylake-avx512 csrc/cpu/kernels.cpp
endif

format: .venv/.packages
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(NATIVE)

bench: build
	$(PIP) pykeops
	$(BIN)/pytest -q bench --benchmark-quiet --benchmark-min-time=0 --benchmark-max-time=1 --csv bench/results/cpu.csv
	$(BIN)/python -m bench.report

# Uses the Python that is there, and needs no network.
gpu-check:
	$(PYTHON) -m tests.gpu.check $(OUT)

gpu-rehearsal: build
	$(BIN)/python -m tests.gpu.check --rehearse $(OUT)

build: .venv/.built

.venv/.packages: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) pip setuptools pybind11
	$(PIP) --no-build-isolation --editable '.[dev]'
	touch $@ .venv/.built

# Installing has built the modules already.
.venv/.built: .venv/.packages setup.py $(filter csrc/%,$(NATIVE))
	$(if $(filter .venv/.packages,$?),,$(BIN)/python setup.py --quiet build_ext --inplace)
	touch $@

clean:
	rm -rf build hyperbolic/*.so .venv/.packages .venv/.built
