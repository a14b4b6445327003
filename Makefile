PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test generated

demo: .venv/.installed
	$(BIN)/bpverify demo

test: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m bpverify.bridge.extraction --check
	$(BIN)/bpverify proofs --require-lock
	$(BIN)/python -m bpverify.report.claims_page --check
	$(BIN)/pytest -n 2 --dist worksteal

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
