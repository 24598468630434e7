# Each target makes its own virtual environment. PYTHON=python3.12 chooses the interpreter of a new one.
PYTHON ?= python3
CASES ?=
BUILD = pyproject.toml setup.py $(wildcard src/credo/rows/kernel/*)

.PHONY: demo test test-slow test-lowest test-sanitised test-arm lint docs test-browser bench accuracy clean
.PRECIOUS: .venv-%/ready

demo: .venv/ready
	.venv/bin/credo demo

test: .venv-test/ready
	.venv-test/bin/pytest -n auto

test-slow: .venv-test/ready
	.venv-test/bin/pytest -n auto -m slow

# The same tests, with the lowest version of each dependency that pyproject.toml allows.
test-lowest: .venv-lowest/ready
	.venv-lowest/bin/pytest -n auto -m "not browser"

# The kernel's tests, on a copy built with GCC's address and undefined-behaviour sanitisers.
test-sanitised: .venv-test/ready
	rm -rf build/sanitised && mkdir -p build/sanitised && cp -r src/credo build/sanitised
	gcc -shared -fPIC -O2 -g -fsanitize=address,undefined -fno-sanitize-recover=all \
		-I "$$(.venv-test/bin/python -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
		src/credo/rows/kernel/module.c -o build/sanitised/credo/rows/_kernel.abi3.so
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so.6)" \
		ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc PYTHONPATH=build/sanitised \
		CREDO_EXPECT_KERNEL=build/sanitised .venv-test/bin/pytest -n auto tests/rows/test_kernel.py

test-arm: .venv-test/ready
	.ci/test-arm

docs: .venv-docs/ready
	.venv-docs/bin/mkdocs build

lint: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

# Needs Chromium on the PATH.
test-browser: .venv-browser/ready
	.venv-browser/bin/pytest -m browser tests/report/test_browser.py

# The cases against Bambi need Python 3.12 or later, and those against R micromamba. CASES picks by name.
bench: export RSCRIPT = $(CURDIR)/.venv-r/bin/Rscript
bench: .venv-bench/ready .venv-r/ready
	.venv-bench/bin/python -m benchmarks.speed $(CASES)
ifeq ($(CASES),)
	.venv-bench/bin/python -m benchmarks.families speed
	.venv-bench/bin/python -m benchmarks.published_models
	.venv-bench/bin/python -m benchmarks.small_groups
	.venv-bench/bin/python -m benchmarks.mixed_corners
	.venv-bench/bin/python -m benchmarks.large_peers
	.venv-bench/bin/python -m benchmarks.study_designs speed
	.venv-bench/bin/python -m benchmarks.imputation speed
	.venv-bench/bin/python -m benchmarks.many_fits speed
	.venv-bench/bin/python -m benchmarks.latent r
	.venv-bench/bin/python -m benchmarks.latent scale
endif

accuracy: test-slow .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.accuracy $(CASES)
	.venv-bench/bin/python -m benchmarks.interval_ends $(CASES)
	.venv-bench/bin/python -m benchmarks.coverage $(CASES)
	.venv-bench/bin/python -m benchmarks.real_coverage
	.venv-bench/bin/python -m benchmarks.families coverage
	.venv-bench/bin/python -m benchmarks.latent coverage
	.venv-bench/bin/python -m benchmarks.study_designs reference sampler coverage
	.venv-bench/bin/python -m benchmarks.imputation reference sampler real simulated
	.venv-bench/bin/python -m benchmarks.many_fits exact tails segments

.venv/ready: $(BUILD)
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv-r/ready:
	micromamba create -y -q -p $(CURDIR)/.venv-r -c conda-forge r-base r-glmmtmb r-lme4 r-mgcv r-mice r-mmrm r-survival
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
