# Each target makes what it needs in .venv. The machine supplies Python 3.10+, make and a C++17 compiler.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
TENSORFLOW ?= $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),tensorflow-cpu,tensorflow)
CONDA = micromamba
LOWEST ?= .venv-lowest

BIN := $(VENV)/bin
# Only the modules that are imported get compiled. They must be cached, or each process of the tests would start slowly.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --no-compile
# One more than two cores, since many tests wait for a server or a process.
WORKERS := --numprocesses 3 --dist worksteal
# Spark needs Java 17: the system's, or else conda-forge's.
JDK := $(if $(shell command -v java),,$(abspath $(VENV))/jdk)
NATIVE := CMakeLists.txt $(shell find xloader/_native -name '*.cpp' -o -name '*.h' -o -name '*.cmake')

.PHONY: test quick test-lowest test-petastorm lint docs demo bench fuzz wheel clean
.DELETE_ON_ERROR:
.PRECIOUS: $(VENV)/group-%

# make test ARGS="-m 'not install'" passes arguments to pytest.
test: lint docs
	$(BIN)/python -m pytest $(WORKERS) $(ARGS)

# The core, without the frameworks' trainers, the servers, the commands and the builds.
quick: $(VENV)/group-test
	$(BIN)/python -m pytest $(WORKERS) $(addprefix tests/,api columns engine layouts plan rows runtime utils) $(ARGS)

# Runs the tests on the lowest Python and libraries that pyproject.toml allows. Needs micromamba, or CONDA=conda.
# The transformers extra needs a later Python and torch. Only the commands of huggingface_hub need the later click that it asks for.
test-lowest: export PIP_CONSTRAINT = $(abspath $(LOWEST))/floors.txt
test-lowest: export PIP_BUILD_CONSTRAINT = $(PIP_CONSTRAINT)
test-lowest: $(LOWEST)/floors.txt
	$(MAKE) VENV=$(LOWEST) $(LOWEST)/group-test
	$(LOWEST)/bin/python -m pip install --quiet --no-deps 'click==$(call floor,click)'
	$(LOWEST)/bin/python -m pytest $(WORKERS) --ignore-glob '*/transformers' --ignore-glob '*/test_transformers.py' $(ARGS)

# Runs the same scripts under the real Petastorm, in the environment that the benchmarks keep for it in DATA.
test-petastorm: DATA ?= .benchmarks
test-petastorm: FIND_PETASTORM := import pathlib, sys; from benchmarks.environments import interpreter; \
	print(interpreter(pathlib.Path(sys.argv[1]).resolve(), "petastorm"))
test-petastorm: $(VENV)/group-petastorm $(JDK)
	peer=$$($(BIN)/python -c '$(FIND_PETASTORM)' $(DATA)) && $(if $(JDK),JAVA_HOME=$(JDK)/lib/jvm) \
	XLOADER_PETASTORM_PYTHON=$$peer $(BIN)/python -m pytest tests/petastorm $(ARGS)

lint: $(VENV)/group-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Builds the manual into site/. A broken link or anchor is an error.
docs: $(VENV)/group-docs
	$(BIN)/mkdocs build --strict

demo: $(VENV)/group-demo
	$(BIN)/python docs/examples/digits.py

# make bench ARGS="memory soak" passes arguments to python -m benchmarks.
bench: $(VENV)/group-bench
	$(BIN)/python -m benchmarks $(ARGS)

# make fuzz ARGS="example --seconds 60" passes arguments to the fuzzer, which otherwise runs for ten minutes.
fuzz: $(VENV)/group-test
	$(BIN)/python tests/fuzz $(ARGS)

# Builds into dist/ the sdist, and a Linux wheel that carries libjpeg-turbo and libpng. Needs micromamba, mamba or conda.
# Its environment has no framework.
wheel:
	$(PYTHON) -m venv build/wheel-tools
	build/wheel-tools/bin/python -m pip install --quiet 'pip>=25.1'
	build/wheel-tools/bin/python -m pip install --quiet --group wheel
	build/wheel-tools/bin/python build_wheel.py dist

clean:
	rm -rf $(VENV) $(LOWEST) build dist site

# The frameworks come first, so that no other package chooses their builds. pip reads groups since 25.1.
# TensorFlow 2.22 cannot be imported beside NumPy 2.6, though it allows it.
$(VENV)/frameworks:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=25.1'
	$(INSTALL) $(TORCH) $(TENSORFLOW) 'numpy<2.6'
	touch $@

# Each "name>=version" in pyproject.toml as name==version, with Python among them.
FLOORS = $(sort $(shell sed -E 's/^requires-python = "/"python/' pyproject.toml | grep -oE '"[A-Za-z0-9_.-]+>=[0-9.]+' | sed 's/"//; s/>=/==/'))
floor = $(patsubst $(1)==%,%,$(firstword $(filter $(1)==%,$(FLOORS))))

# conda-forge has every Python, and old builds of torch without CUDA. Pinning that build keeps pip from replacing it.
$(LOWEST)/floors.txt: pyproject.toml
	rm -rf $(LOWEST)
	$(CONDA) create --yes --quiet --prefix $(abspath $(LOWEST)) --override-channels --channel conda-forge \
		'python=$(call floor,python)' 'pytorch==$(call floor,torch)=cpu_generic*' 'numpy==$(call floor,numpy)' 'pip>=25.3'
	printf '%s\n' $(filter-out $(addsuffix ==%,python torch click transformers accelerate),$(FLOORS)) > $@
	$(LOWEST)/bin/python -m pip list --format freeze | grep '^torch==' >> $@
	$(LOWEST)/bin/python -m pip install --quiet '$(TENSORFLOW)==$(call floor,tensorflow)'
	touch $(LOWEST)/frameworks

$(abspath $(VENV))/jdk: | $(VENV)/frameworks
	$(CONDA) create --yes --quiet --prefix $@ --override-channels --channel conda-forge openjdk=17

$(VENV)/package: $(VENV)/frameworks pyproject.toml $(NATIVE)
	$(INSTALL) --editable '.[images]'
	touch $@

$(VENV)/group-%: pyproject.toml | $(VENV)/package
	$(INSTALL) --group $*
	touch $@
