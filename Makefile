# Each target makes its own virtual environment. PYTHON=python3.12 chooses the interpreter of a new one.
PYTHON ?= python3
CASES ?=
BUILD = pyproject.toml setup.py $(wildcard src/credo/design/kernel/*)

.PHONY: demo test lint test-browser bench accuracy clean
.PRECIOUS: .venv-%/ready

demo: .venv/ready
	.venv/bin/credo demo

test: .venv-test/ready
	.venv-test/bin/pytest -n auto

lint: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

# Needs Chromium on the PATH.
test-browser: .venv-browser/ready
	.venv-browser/bin/pytest -m browser tests/test_browser.py

# The cases against Bambi need Python 3.12 or later. CASES picks cases by name.
bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.speed $(CASES)

accuracy: .venv/ready
	.venv/bin/python -m benchmarks.accuracy $(CASES)

.venv/ready: $(BUILD)
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv-%/ready: $(BUILD)
	test -x .venv-$*/bin/pip || $(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --editable '.[$*]'
	touch $@

clean:
	rm -rf .venv .venv-* credo-demo dist build
