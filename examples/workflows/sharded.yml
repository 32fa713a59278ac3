name: Evals

on:
  pull_request:
  merge_group:
  push:
    branches: [main]
  workflow_dispatch:
  workflow_call: # from evals-weekly.yml
    inputs:
      fail-on-drift:
        type: boolean

concurrency:
  group: evals-${{ github.event_name }}-${{ github.ref }} # so that no push cancels the weekly run
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

# Set here, so that the shards and the gate cannot disagree.
env:
  HANGO_EVAL_BASE_URL: ${{ vars.HANGO_EVAL_BASE_URL }}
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
      actions: read # to fetch the baseline
      pull-requests: read # to see whether this pull request sets up the workflow
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/hango-eval/host
        with:
          api-key: ${{ secrets.HANGO_EVAL_API_KEY }}
          shard: ${{ matrix.shard }}/${{ strategy.job-total }}

  gate: # make this the required check
    needs: shard
    if: ${{ always() }} # a skipped job would satisfy a required check
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read # to fetch the baseline
      pull-requests: write # to comment
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: hango-eval-results-shard-*
          path: evals/results/shards
      - uses: ./.github/actions/hango-eval/host
        with:
          api-key: ${{ secrets.HANGO_EVAL_API_KEY }} # to add attempts where the evidence is unclear
          merge: evals/results/shards
          fail-on-drift: ${{ inputs.fail-on-drift }}
