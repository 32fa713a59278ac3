name: Evals

on:
  pull_request:
  merge_group:
  push:
    branches: [main]
  schedule:
    - cron: "17 4 * * 1" # keeps the baseline from expiring
  workflow_dispatch:

permissions: {}

concurrency:
  group: evals-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

# Set here, so that the shards and the gate cannot disagree.
env:
  HANGO_EVAL_BASE_URL: ${{ vars.HANGO_EVAL_BASE_URL }}
  HANGO_EVAL_CONFIDENCE: "0.95"
  HANGO_EVAL_FAIL_ON_TASK_REGRESSION: "true"

jobs:
  shard:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    permissions:
      contents: read
      actions: read # to fetch main's results
      pull-requests: read # to see whether this pull request sets up the workflow
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - id: evals
        uses: ./.github/actions/hango-eval
        with:
          api-key: ${{ secrets.HANGO_EVAL_API_KEY }}
          shard: ${{ matrix.shard }}/${{ strategy.job-total }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && steps.evals.outputs.results-file }}
        with:
          name: ${{ steps.evals.outputs.artifact-name }}
          path: ${{ steps.evals.outputs.results-file }}
          overwrite: true # when a failed shard is run again

  gate: # make this the required check
    needs: shard
    if: ${{ always() }} # a skipped job would satisfy a required check
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read # to fetch main's results
      pull-requests: write # to comment
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          pattern: hango-eval-results-shard-*
          path: evals/results/shards
      - id: evals
        uses: ./.github/actions/hango-eval
        with:
          api-key: ${{ secrets.HANGO_EVAL_API_KEY }} # to add attempts where the evidence is unclear
          merge: evals/results/shards
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && steps.evals.outputs.results-file }}
        with:
          name: ${{ steps.evals.outputs.artifact-name }}
          path: |
            ${{ steps.evals.outputs.results-file }}
            ${{ steps.evals.outputs.report-file }}
