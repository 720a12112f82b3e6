# The everyday commands. CMake does the building: pass it options in CMAKE_FLAGS.
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 600
# The test programs (folders of tests/) that the sanitizers run. Empty: all.
AREAS ?=
# The Python environment of the tests. One that you name is used as it is.
VENV ?= build-python/venv
# Options for tests/python/opinfo.py.
OPINFO_FLAGS ?=
# Options for tools/bench, such as --device cuda.
BENCH_FLAGS ?=
# Patterns for the rows of tests/matrix/matrix.py. Empty: all.
ROWS ?=

.DEFAULT_GOAL := frit
.PHONY: frit setup demo test test-cuda install format lint sanitize sanitize-short fuzz clean
.PHONY: python-env python test-python test-models test-opinfo test-matrix wheel bench soak

# $(call configure,FOLDER,OPTIONS) and $(call build,FOLDER,TARGETS)
configure = CMAKE_GENERATOR="$$(command -v ninja >/dev/null && echo Ninja || echo Unix Makefiles)" \
	cmake -S . -B $1 --log-level=WARNING -DCMAKE_UNITY_BUILD=ON $2 $(CMAKE_FLAGS)
build = cmake --build $1 -j $(JOBS) --target $2
ctest = ctest --test-dir $1 -j $(JOBS) --output-on-failure --no-tests=error

frit:
	$(call configure,build)
	$(call build,build,frit frit_cli)

setup:
	@tools/setup.sh build

demo: setup
	@$(MAKE) --no-print-directory frit
	build/bin/frit explain tools/bench/graphs/lstm_cell.ir
	build/bin/frit bench tools/bench/graphs/lstm_cell.ir

test:
	@tools/setup.sh build test
	$(call configure,build)
	$(call build,build,all)
	$(call ctest,build)

# Needs a GPU, and compute-sanitizer.
test-cuda: setup
	CMAKE_FLAGS='$(CMAKE_FLAGS)' tools/test_gpu.sh

# $(call packages,GROUP): a dependency group of pyproject.toml, as a prerequisite.
packages = $(if $(filter build-python/venv,$(VENV)),build-python/$1.installed)
python = PYTHONPATH=build/python $(VENV)/bin/python

# uv installs PyTorch in a fraction of pip's time. Triton is a gigabyte that only Inductor needs, on a GPU.
build-python/%.installed: pyproject.toml
	@tools/setup.sh python
	test -x $(VENV)/bin/uv || { python3 -m venv $(VENV) && $(VENV)/bin/pip install --quiet uv; }
	printf '%s\n' openvino-telemetry $(if $(filter bench,$*),,triton) >build-python/excluded.txt
	$(VENV)/bin/uv pip install --quiet --python $(VENV) --group $* --excludes build-python/excluded.txt
	touch $@

python-env: $(call packages,test)

python: setup python-env
	$(call configure,build,-DFRIT_PYTHON=ON -DPython_EXECUTABLE="$(abspath $(VENV))/bin/python")
	$(call build,build,frit_python frit_cli)

test-python: python
	$(python) -m pytest -q
	$(python) tests/python/opinfo.py --samples 1 --dtypes 1 --shard 0 8

test-models: python $(call packages,models)
	$(call build,build,run_model generate)
	$(python) -m pytest -m models

test-opinfo: python
	$(python) tests/python/opinfo.py $(OPINFO_FLAGS)

bench: python $(call packages,bench)
	$(call build,build,frit_cli)
	$(python) -m tools.bench $(BENCH_FLAGS)

test-matrix: setup
	@$(MAKE) --no-print-directory frit
	set -f; JOBS=$(JOBS) python3 tests/matrix/matrix.py $(ROWS)

wheel:
	@tools/setup.sh build python
	tools/wheel.sh

soak: setup
	$(call configure,build)
	$(call build,build,runtime_tests)
	build/bin/runtime_tests --no-skip --test-case='soak*'

install: setup
	@$(MAKE) --no-print-directory frit
	cmake --install build --prefix "$(PREFIX)"

build-lint/venv/bin/mypy:
	@tools/setup.sh build lint python
	python3 -m venv build-lint/venv
	build-lint/venv/bin/pip install --quiet ruff==0.17.8 mypy==2.5.0 'nanobind>=3.1,<4'

format: build-lint/venv/bin/mypy
	tools/lint.sh fix

lint: build-lint/venv/bin/mypy
	$(call configure,build-lint,-DFRIT_PYTHON=ON -DPython_EXECUTABLE="$(abspath build-lint/venv)/bin/python")
	tools/lint.sh check

# $(call sanitize,FOLDER,SANITIZERS). Unoptimised, because building takes longer than running.
define sanitize
	$(call configure,$1,-DFRIT_SANITIZE=$2 -DCMAKE_BUILD_TYPE=None)
	$(call build,$1,$(if $(AREAS),$(AREAS:%=%_tests),all))
	$(call ctest,$1) $(if $(AREAS),-R "^($$(echo $(AREAS) | tr ' ' '|'))$$")
endef
comma := ,

sanitize:
	@tools/setup.sh build test
	$(call sanitize,build-asan,address$(comma)undefined)
	$(call sanitize,build-tsan,thread)

# What CI has time for: each sanitizer takes a build of its own.
sanitize-short: AREAS = jit runtime
sanitize-short:
	@tools/setup.sh build test
	$(call sanitize,build-asan,address$(comma)undefined)

# Each tests/fuzz/NAME.cpp starts from the inputs in tests/fuzz/NAME/, if any. Findings land in build-fuzz/.
fuzz:
	$(if $(wildcard tests/fuzz/*.cpp),,$(error tests/fuzz has no entry point))
	@tools/setup.sh build fuzz
	$(call configure,build-fuzz,-DCMAKE_CXX_COMPILER=clang++ -DFRIT_FUZZ=ON -DFRIT_SANITIZE=address$(comma)undefined)
	$(call build,build-fuzz,fuzzers)
	for name in $(basename $(notdir $(wildcard tests/fuzz/*.cpp))); do \
	  mkdir -p build-fuzz/corpus/$$name && \
	  build-fuzz/bin/fuzz_$$name -max_total_time=$(FUZZ_SECONDS) -timeout=10 -artifact_prefix=build-fuzz/$$name- \
	    build-fuzz/corpus/$$name $$(find tests/fuzz -type d -name $$name) || exit 1; \
	done

clean:
	rm -rf build build-*
