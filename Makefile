PYTHON ?= python3
PYTEST_FLAGS ?= -n auto
BIN := .venv/bin
BIOME := npx --yes @biomejs/biome@2.6.11
BUILD_INPUTS := pyproject.toml setup.py $(shell find src -name '*.pyx' -o -name '*.pxd')

# tests/test_installation.py builds its wheel from these caches, so nothing is compiled twice.
CACHED := CYTHON_CACHE_DIR='$(CURDIR)/build/cython-cache' CCACHE_DIR='$(CURDIR)/build/ccache' \
	PATH="/usr/lib/ccache:$$PATH"

# Installs what the package needs, with the extra $(1), but not the package, which can then
# compile at the same time.
install_needs = $(BIN)/python -c 'import tomllib; \
	project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
	print(*project["dependencies"], *project["optional-dependencies"].get("$(1)", ()), sep="\n")' \
	| $(BIN)/pip install --quiet --requirement /dev/stdin

.PHONY: demo test test-all ready tools lint

demo: .venv/has-dependencies .venv/has-package
	$(BIN)/unspool report demo/perf.data --sysroot demo/sysroot --top 15
	$(BIN)/unspool report demo/perf.data --sysroot demo/sysroot -o flame.svg
	$(BIN)/unspool report demo/perf.data --sysroot demo/sysroot -o profile.html
	@echo "Open profile.html or flame.svg in a browser."

test: ready
	$(BIN)/pytest $(PYTEST_FLAGS)

test-all: ready
	$(BIN)/python -m tests.install --test-all
	$(BIN)/pytest $(PYTEST_FLAGS) --test-all

# Debian's packages are installed while the package compiles.
ready:
	$(MAKE) -j2 tools .venv/has-package
	$(BIN)/python -m compileall -q src benchmarks tests/support

tools: .venv/has-test
	$(BIN)/python -m tests.install

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIOME) ci --error-on-warnings

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-package: $(BUILD_INPUTS) | $(BIN)/pip
	$(CACHED) $(BIN)/pip install --quiet --no-deps --editable .
	touch $@

.venv/has-dependencies .venv/has-test .venv/has-lint: .venv/has-%: pyproject.toml | $(BIN)/pip
	$(call install_needs,$*)
	touch $@
