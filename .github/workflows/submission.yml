# This runs untrusted code. So the trigger is `pull_request`, never `pull_request_target`; the token is read-only; there
# are no secrets and no cache; and the checker is the base branch's, to which the pull request adds one directory.
name: Submission

on:
  pull_request:
    paths: ["submissions/*/**", "!submissions/_tools/**", "submissions/verified.json"]

permissions:
  contents: read

concurrency:
  group: submission-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    defaults:
      run:
        shell: bash
        working-directory: base
    steps:
      - name: Check out the base branch's checker
        uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          persist-credentials: false
      - name: Check out the pull request, as data
        uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          path: proposed
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: base/.python-version
      - name: Install the checker
        run: |
          python -m pip install uv && uv pip install --system --torch-backend cpu -e .
          python -m spacy download en_core_web_sm
      - name: Copy the entry's directory, and reject any other change
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
          AUTHOR: ${{ github.event.pull_request.user.login }}
          # Only a user with write access can open a pull request from a branch of this repository.
          MAINTAINER: ${{ github.event.pull_request.head.repo.id == github.event.pull_request.base.repo.id && '--maintainer' || '' }}
        run: >-
          python -m submissions admit ../proposed --base "$BASE" --author "$AUTHOR" ${MAINTAINER:+"$MAINTAINER"}
          --requirements ../requirements.txt > ../entries.txt
      - name: Install the entry's requirements
        run: python -m pip install --no-cache-dir -r ../requirements.txt
      - name: Check the entry
        run: |
          while read -r name; do
            python -m submissions check "$name" --build --data ../data --seconds 300 < /dev/null | tee ../check.log
            sed 's/^/    /' ../check.log >> "$GITHUB_STEP_SUMMARY"
            # Require the status line, because an adapter could exit the process early with status 0.
            grep -qxE "$name: (spot-checked|not runnable here)" ../check.log
          done < ../entries.txt
