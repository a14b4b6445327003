# Audits a Lean project's proofs on every push and pull request.
# Copy this file to .github/workflows/proofs.yml, and fill in BPVERIFY_SOURCE.
# Then run `bpverify proofs --lock` once, and commit proofs.lock.
name: Proofs

on: [push, pull_request]

permissions:
  contents: read

env:
  # Where pip finds bpverify: a git URL such as git+https://HOST/OWNER/bpverify@COMMIT,
  # or a path in this repository such as ./tools/bpverify.
  BPVERIFY_SOURCE: ""

jobs:
  proofs:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # Installs elan, and Mathlib's compiled files if the project uses Mathlib. The project's own
      # build is not cached, so what is audited is compiled from this commit.
      - uses: leanprover/lean-action@v1
        with:
          auto-config: false
          use-github-cache: false
      - name: Install bpverify without torch
        run: |
          pip install filelock lazy-loader platformdirs py-rattler rich tomli-w typer
          pip install --no-deps "${BPVERIFY_SOURCE:?fill in BPVERIFY_SOURCE in this workflow}"
      - name: Audit the proofs
        run: bpverify proofs --require-lock --github
