PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu-check bench-install dist java

demo: java .venv/.installed
	$(BIN)/cape demo

test: java lint
	$(BIN)/pytest

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check: .venv/.installed-dev
	$(BIN)/python -m tests.gpu_check

bench-install: .venv/.installed-bench

# A wheel is a zip, which is what `spark-submit --py-files` takes.
dist: $(BIN)/uv
	$(BIN)/uv build --wheel --clear
	cp dist/cape_spark-*.whl dist/cape_spark.zip

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 || { \
		echo "Spark needs Java 17 or later. Install it with 'apt-get install default-jre-headless'" \
			"or 'brew install openjdk@17', or set JAVA_HOME." >&2; exit 1; }

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable

.venv/.installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/uv
	$(INSTALL) ".[$*]"
	touch $@
