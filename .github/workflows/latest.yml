# Runs the tests on a schedule, to detect a library release that breaks ConceptBench.
name: Latest releases

on:
  schedule:
    - cron: "17 5 * * 1,4"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          check-latest: true
      - name: Install the latest release of every library
        run: |
          python -m venv .venv
          python -m pip install uv && uv pip install --python .venv --torch-backend cpu --upgrade -e '.[dev]'
          uv pip list --python .venv
      - run: bash .ci/run
