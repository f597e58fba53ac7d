PYTHON ?= python3
BIN := .venv/bin

.PHONY: bench bench-wide demo lint test test-capture test-gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that the demo does not install what only the tests need.
.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

demo: .venv/installed-demo
	$(BIN)/hybridize demo

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# timm's networks need no torchvision, and installing that would replace the pinned PyTorch.
.venv/timm: .venv/installed-test
	$(BIN)/python -m pip install --quiet --no-deps timm
	touch $@

test: lint .venv/timm
	$(BIN)/pytest -q -n 2

# Capture reads bytecode and models built-ins, so it can break with each release of CPython. This
# runs its tests on $(PYTHON), in a small environment of its own; those that need more are skipped.
test-capture:
	$(PYTHON) -m venv --clear .venv/capture
	.venv/capture/bin/python -m pip install --quiet --no-compile --editable . pytest pytest-xdist
	.venv/capture/bin/pytest -q -n 2 tests/capture

# Every case of tests/gpu, on a real device. `make test` runs a slice of them in Triton's interpreter.
test-gpu: .venv/installed-test
	GPU_TESTS=device $(BIN)/pytest -q tests/gpu

bench: .venv/installed-bench $(if $(filter cuda,$(DEVICE)),.venv/installed-cuda)
	$(BIN)/python -m compileall -q src
	$(BIN)/python benchmarks/$(if $(filter cuda,$(DEVICE)),gpu,run).py $(ROWS)

bench-wide: .venv/installed-bench .venv/timm
	$(BIN)/python benchmarks/wide.py $(MODELS)
