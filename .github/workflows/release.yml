# Builds vg-concept, SVO-Probes and LAVA, and publishes them to the Hugging Face Hub. A tag cannot be changed, so this
# runs only on request. It has no cache and no artifact: others can read those, and two of the datasets' images must
# not be shared.
name: Release datasets

on:
  workflow_dispatch:
    inputs:
      organization:
        description: The user or organization on the Hugging Face Hub
        required: true
        type: string
      dataset:
        description: The datasets to release
        type: choice
        options: [all, vg-concept, svo-probes, lava]
        default: all
      private:
        description: Create the repositories as private
        type: boolean
        default: false
      unofficial:
        description: Allow a subset or an edited build, under a tag of its own
        type: boolean
        default: false
      dry_run:
        description: Build and check, but upload nothing
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: release
  cancel-in-progress: false

jobs:
  release:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    environment: release
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: python -m pip install uv && uv pip install --system --no-cache --torch-backend cpu -e .
      - name: Download the maintainer's copy of LAVA
        if: inputs.dataset == 'all' || inputs.dataset == 'lava'
        continue-on-error: true # the next step reports LAVA as failed, and releases the others
        env:
          LAVA_URL: ${{ secrets.LAVA_URL }}
        run: |
          if [ -z "$LAVA_URL" ]; then
            echo "::warning::The secret LAVA_URL is not set, so LAVA cannot be built."
          else
            curl --fail --silent --show-error --location --retry 5 --output "$RUNNER_TEMP/lava.zip" --url "$LAVA_URL"
            unzip -q "$RUNNER_TEMP/lava.zip" -d "$RUNNER_TEMP/lava.partial"
            mv "$RUNNER_TEMP/lava.partial" "$RUNNER_TEMP/lava"
          fi
      - name: Build and publish
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          CONCEPTBENCH_CONTACT: ${{ github.server_url }}/${{ github.repository }}
          ORGANIZATION: ${{ inputs.organization }}
          DATASET: ${{ inputs.dataset }}
          PRIVATE: ${{ inputs.private }}
          UNOFFICIAL: ${{ inputs.unofficial }}
          DRY_RUN: ${{ inputs.dry_run }}
        run: |
          options=("--org=$ORGANIZATION" "--data=$RUNNER_TEMP/data")
          if [ "$DATASET" != all ]; then options+=("--only=$DATASET"); fi
          if [ -d "$RUNNER_TEMP/lava" ]; then options+=("--source=lava=$RUNNER_TEMP/lava"); fi
          if [ "$PRIVATE" = true ]; then options+=(--private); fi
          if [ "$UNOFFICIAL" = true ]; then options+=(--unofficial); fi
          if [ "$DRY_RUN" = true ]; then options+=(--dry-run); fi
          conceptbench build release "${options[@]}" | sed 's/^/    /' | tee -a "$GITHUB_STEP_SUMMARY"
