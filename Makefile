PYTHON ?= python3
BIN := .venv/bin
# What only the tests need: the stores' emulators, other versions of Spark, and the checkers of deploy/.
TOOLS := $(CURDIR)/.tools

.PHONY: demo test test-spark deploy-check lint gpu-check bench-install dist pin-image java emulators

demo: java .venv/.installed
	$(BIN)/cape demo

test: java lint emulators $(TOOLS)/airflow/.installed $(TOOLS)/spark-3.5/.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# make test-spark VERSION=4.0, or with TESTS=tests/log for fewer.
VERSION ?= 3.5
TESTS ?= -m spark
test-spark: java .venv/.installed-dev emulators $(TOOLS)/spark-$(VERSION)/.installed
	PYTHONPATH=$(TOOLS)/spark-$(VERSION) SPARK_HOME=$(TOOLS)/spark-$(VERSION)/pyspark $(BIN)/pytest $(TESTS)

deploy-check: .venv/.installed-dev $(TOOLS)/airflow/.installed
	$(BIN)/pytest tests/deploy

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

# Later wheels of torch are built for CUDA 13, which needs NVIDIA's driver 580.
pin-image: $(BIN)/uv
	echo 'torch==2.10.*' | $(BIN)/uv pip compile pyproject.toml --constraints - --quiet --upgrade --no-annotate \
		--python-version 3.12 --python-platform x86_64-manylinux_2_35 \
		--custom-compile-command 'make pin-image' --output-file deploy/requirements.txt

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 || { \
		echo "Spark needs Java 17 or later. Install it with 'apt-get install default-jre-headless'" \
			"or 'brew install openjdk@17', or set JAVA_HOME." >&2; exit 1; }

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode

.venv/.installed: .venv/.installed-delta
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/uv
	$(INSTALL) --python $(BIN)/python --editable ".[$*]"
	touch $@

# Without Go or Node.js, that store's tests skip.
emulators: $(if $(shell command -v go),$(TOOLS)/bin/fake-gcs-server) \
	$(if $(shell command -v npm),$(TOOLS)/node_modules/.bin/azurite-blob)

$(TOOLS)/bin/fake-gcs-server:
	GOBIN=$(@D) CGO_ENABLED=0 go install github.com/fsouza/fake-gcs-server@v1.56.1

$(TOOLS)/node_modules/.bin/azurite-blob:
	npm install --silent --ignore-scripts --prefix $(TOOLS) azurite@3.35.0

# On PYTHONPATH this folder hides the environment's own pyspark.
$(TOOLS)/spark-%/.installed: | $(BIN)/uv
	$(INSTALL) --python $(BIN)/python --target $(@D) "pyspark==$*.*"
	touch $@

$(TOOLS)/airflow/.installed: tests/deploy/airflow-requirements.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --requirements $<
	touch $@
