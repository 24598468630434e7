# Each target makes its own virtual environment. PYTHON=python3.12 chooses the interpreter of a new one.
PYTHON ?= python3
CASES ?=
BUILD = pyproject.toml setup.py $(wildcard src/credo/design/kernel/*)

.PHONY: demo test test-lowest test-sanitised lint test-browser bench accuracy clean
.PRECIOUS: .venv-%/ready

demo: .venv/ready
	.venv/bin/credo demo

test: .venv-test/ready
	.venv-test/bin/pytest -n auto

# The same tests, with the lowest version of each dependency that pyproject.toml allows.
test-lowest: .venv-lowest/ready
	.venv-lowest/bin/pytest -n auto

# The kernel's tests, on a copy built with GCC's address and undefined-behaviour sanitisers.
test-sanitised: .venv-test/ready
	rm -rf build/sanitised && mkdir -p build/sanitised && cp -r src/credo build/sanitised
	gcc -shared -fPIC -O2 -g -fsanitize=address,undefined -fno-sanitize-recover=all \
		-I "$$(.venv-test/bin/python -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
		src/credo/design/kernel/module.c -o build/sanitised/credo/design/_kernel.abi3.so
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so.6)" \
		ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc PYTHONPATH=build/sanitised \
		CREDO_EXPECT_KERNEL=build/sanitised .venv-test/bin/pytest -n auto tests/test_kernel.py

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
	.venv-bench/bin/python -m benchmarks.families speed

accuracy: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.accuracy $(CASES)
	.venv-bench/bin/python -m benchmarks.interval_ends $(CASES)
	.venv-bench/bin/python -m benchmarks.coverage $(CASES)
	.venv-bench/bin/python -m benchmarks.families coverage

.venv/ready: $(BUILD)
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv-lowest/ready: $(BUILD)
	test -x .venv-lowest/bin/pip || $(PYTHON) -m venv .venv-lowest
	.venv-lowest/bin/python .ci/lowest.py > .venv-lowest/constraints.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/constraints.txt --editable '.[test]'
	touch $@

.venv-%/ready: $(BUILD)
	test -x .venv-$*/bin/pip || $(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --editable '.[$*]'
	touch $@

clean:
	rm -rf .venv .venv-* credo-demo dist build
