# Rendering reads the entries' files. It never runs their code or installs their requirements.
name: Pages

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: pages
  cancel-in-progress: false

jobs:
  render:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: python -m pip install uv && uv pip install --system --torch-backend cpu -e .
      # A cache entry is immutable, so each run saves under a new key, and restores the latest of the same builders.
      - id: cache
        uses: actions/cache/restore@v6
        with:
          path: data
          key: datasets-${{ hashFiles('datasets_build/builders/**', 'datasets_build/schema/**', '!**/*.pyc') }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: datasets-${{ hashFiles('datasets_build/builders/**', 'datasets_build/schema/**', '!**/*.pyc') }}-
      - id: build
        name: Build the datasets whose images the site shows
        timeout-minutes: 90
        continue-on-error: true
        env:
          CONCEPTBENCH_CONTACT: ${{ github.server_url }}/${{ github.repository }}
          # Only datasets whose images may be republished. A later one reuses the images of an earlier one.
          DATASETS: >-
            scenes scenes-ambiguous vg-concept vg-concept-clean bla-active-passive bla-roles bla-coordination
            bla-relative-clause aro-relation-151 aro-attribution-62
        run: |
          for name in $DATASETS; do
            if [ ! -f "data/$name/manifest.json" ]; then
              echo "changed=true" >> "$GITHUB_OUTPUT"
              conceptbench build "$name" --data data || echo "::warning::$name was not built, so its failures have no images."
            fi
          done
      - if: steps.build.outputs.changed
        uses: actions/cache/save@v6
        with:
          path: data
          key: ${{ steps.cache.outputs.cache-primary-key }}
      - run: mkdir -p data && python -m leaderboard --data data --out site
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site

  deploy:
    needs: render
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
