PYTHON ?= python3
PYTEST_FLAGS ?= -n auto
BIN := .venv/bin
BIOME := npx --yes @biomejs/biome@2.6.11
BUILD_INPUTS := pyproject.toml setup.py $(shell find src -name '*.pyx' -o -name '*.pxd')

.PHONY: demo test tools lint

demo: .venv/has-package
	$(BIN)/unspool report demo/perf.data --sysroot demo/sysroot --top 15
	$(BIN)/unspool report demo/perf.data --sysroot demo/sysroot -o flame.svg
	$(BIN)/unspool report demo/perf.data --sysroot demo/sysroot -o profile.html
	@echo "Open profile.html or flame.svg in a browser."

# Debian's packages are installed while the package compiles.
test: .venv/has-pytest
	$(MAKE) -j2 tools .venv/has-extras
	$(BIN)/python -m compileall -q src benchmarks
	$(BIN)/pytest $(PYTEST_FLAGS)

tools: .venv/has-pytest
	$(BIN)/python -m tests.install

lint: .venv/has-extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIOME) ci --error-on-warnings

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-pytest: | $(BIN)/pip
	$(BIN)/pip install --quiet pyelftools pytest zstandard
	touch $@

.venv/has-package: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-extras: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@ .venv/has-package
