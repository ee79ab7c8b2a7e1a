PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

SGLANG ?= 1.0.1
LAB ?= .lab/$(SGLANG)

.PHONY: run test lint generate bench test-live

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

# Serve on 127.0.0.1:10930. Pass flags as ARGS='--router host:30000'.
run: $(READY)
	$(BIN)/sglang-exporter $(ARGS)

test: $(READY)
	$(BIN)/pytest $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# About ten minutes. Needs Prometheus and a C compiler.
bench: $(READY)
	$(BIN)/python -m benchmarks.accuracy
	$(BIN)/python -m tests.gpu.bench
	$(BIN)/python -m benchmarks.cost $(ARGS)

$(LAB)/model/config.json:
	PYTHON=$(PYTHON) tests/live/lab/install.sh $(LAB) $(SGLANG)

# Real SGLang on the CPU, in a network namespace of its own: Mooncake listens on every interface.
test-live: $(READY) $(LAB)/model/config.json
	LAB=$(abspath $(LAB)) unshare --map-root-user --net \
		sh -c 'ip link set lo up && exec $(BIN)/pytest -m live -s tests/live $(ARGS)'
