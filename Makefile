PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

SGLANG ?= 1.0.1
LAB ?= .lab/$(SGLANG)

.PHONY: run demo test test-install lint generate golden bench soak bench-live test-live test-systemd recording captures tuning

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

# Serve on 127.0.0.1:10930. Pass flags as ARGS='--router host:30000'.
run: $(READY)
	$(BIN)/sglang-exporter $(ARGS)

demo: $(READY)
	$(BIN)/sglang-exporter demo $(ARGS)

# Tests start hundreds of programs, which must not each compile the source again.
test: $(READY)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 $(ARGS)

# Installs a wheel, and the last commit by its git URL, into new environments.
test-install: $(READY)
	$(BIN)/pytest -m install tests/test_install.py $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

generate: $(READY)
	$(BIN)/python -m dashboards.build
	$(BIN)/python -m exporter.signals.reference > docs/metrics.md

# Renews the reviewed /metrics pages. Read the diff before you commit it.
golden: $(READY)
	RENEW_GOLDEN=1 $(BIN)/pytest --quiet tests/released/test_golden.py

# About half an hour. Needs Prometheus and a C compiler.
bench: $(READY)
	$(BIN)/python -m benchmarks.accuracy
	$(BIN)/python -m benchmarks.capacity
	$(BIN)/python -m benchmarks.slowdowns
	$(BIN)/python -m tests.gpu.bench
	$(BIN)/python -m benchmarks.timing
	$(BIN)/python -m benchmarks.fleet
	$(BIN)/python -m benchmarks.cost $(ARGS)
	$(BIN)/python -m benchmarks.shortcuts
	$(BIN)/python -m benchmarks.history

# Twenty minutes of churn and faults. Fails if memory, descriptors or threads grow.
soak: $(READY)
	$(BIN)/python -m benchmarks.soak $(ARGS)

$(LAB)/model/config.json:
	PYTHON=$(PYTHON) tests/live/lab/install.sh $(LAB) $(SGLANG)

# A release between the two that the lab installs. It runs with the libraries of 1.0.1.
$(LAB)/0.5.20: | $(LAB)/model/config.json
	$(LAB)/bin/python -m pip install --quiet --no-compile --no-deps --target $@ sglang==0.5.20

# Real SGLang on the CPU, in namespaces of its own: Mooncake listens on every interface, and
# the exporter must find no other server.
IN_LAB = LAB=$(abspath $(LAB)) SGLANG=$(SGLANG) \
	unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
	sh -c 'ip link set lo up && "$$@"' sh

test-live: $(READY) $(LAB)/0.5.20
	$(IN_LAB) $(BIN)/pytest -m live -s tests/live $(ARGS)

bench-live: $(READY) $(LAB)/model/config.json
	$(IN_LAB) $(BIN)/python -m benchmarks.overhead

recording: $(READY) $(LAB)/model/config.json
	$(IN_LAB) $(BIN)/python -m tests.live.record

# Records anew how real deployments lose requests. ARGS names some of: unified replicas retries bypass crowded pd prefill
captures: $(READY) $(LAB)/model/config.json
	$(IN_LAB) $(BIN)/python -m tests.live.mishaps $(ARGS)

# Tunes a real server with SGLang's own benchmark, and records it anew. ARGS is a new folder.
tuning: $(READY) $(LAB)/model/config.json
	$(LAB)/bin/python -m pip install --quiet --no-compile datasets # which the benchmark imports
	$(IN_LAB) $(BIN)/python -m tests.live.tuning $(ARGS)

# The units under a real systemd, with real SGLang. It needs root, and leaves its logs in .lab/systemd.
test-systemd: $(READY) $(LAB)/model/config.json
	tests/live/systemd/boot.sh $(LAB) .lab/systemd
