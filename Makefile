PYTHON ?= python3
BIN := .venv/bin
ENDS_TESTS := tests/checks/finite tests/checks/head tests/models/networks -k "not dask"
PROOFS_PACKAGES := filelock lazy-loader platformdirs py-rattler rich tomli-w typer

.PHONY: demo test test-lean test-style test-ends generated

demo: .venv/.installed
	$(BIN)/bpverify demo

# pip and mypy each use one core, so Lean installs and builds beside them.
test:
	$(MAKE) --jobs 2 test-lean test-style
	$(BIN)/python -m bpverify.bridge.extraction --check
	$(BIN)/python -m bpverify.report.claims_page --check
	$(BIN)/pytest -n 2 --dist worksteal

test-lean: .venv-proofs/.installed
	.venv-proofs/bin/python -m bpverify proofs --require-lock

# The last step spares each process that the tests start from compiling the package again.
test-style: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q bpverify bridge checks models

.venv-proofs/.installed: Makefile
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet $(PROOFS_PACKAGES)
	touch $@

# The ends of our numpy and transformers ranges, each beside the TransformerLens that needs it.
# Version 2.17 needs numpy 1, which later releases of pyarrow refuse without saying so to pip.
test-ends: .venv-lens-2.17.0/.installed .venv-lens-4.5.0/.installed
	for installed in $^; do $$(dirname $$installed)/bin/pytest $(ENDS_TESTS) || exit; done

.venv-lens-%/.installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet torch==2.13.0
	$(@D)/bin/pip install --quiet --editable '.[transformers]' transformer-lens==$* \
		'pyarrow<22' hypothesis pytest
	touch $@

# Run after any change to the Lean sources or the claims, and review the change to proofs.lock.
generated: .venv/.installed-dev
	$(BIN)/python -m bpverify.bridge.extraction
	$(BIN)/python -m bpverify.report.claims_page
	$(BIN)/python -m bpverify.report.derivations > docs/identities.md
	$(BIN)/bpverify proofs --lock

# torch is pinned and goes first, as an open range can pull gigabytes of CUDA libraries.
.venv/.torch:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	touch $@

.venv/.installed: pyproject.toml .venv/.torch
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml .venv/.torch
	$(BIN)/pip install --quiet --editable '.[dev,trace]'
	touch $@ .venv/.installed
