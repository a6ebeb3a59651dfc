name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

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
      - name: Install the small CPU build of torch, which the rest of the install then keeps
        run: |
          python -m venv .venv
          python -m pip install uv && uv pip install --python .venv --torch-backend cpu torch torchvision
      # The tests on real weights download ViT-B-32, and score synthetic scenes.
      - run: bash .ci/run
