name: Evals

on:
  pull_request:
  merge_group:
  push:
    branches: [main]
  schedule:
    - cron: "17 4 * * 1" # keeps the baseline from expiring
  workflow_dispatch:

concurrency:
  group: evals-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  evals:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read # to fetch main's results
      pull-requests: write # to comment
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - id: evals
        uses: ./.github/actions/hango-eval
        with:
          base-url: ${{ vars.HANGO_EVAL_BASE_URL }} # must serve this commit's agent
          api-key: ${{ secrets.HANGO_EVAL_API_KEY }}
          confidence: 0.95
          fail-on-task-regression: true
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && steps.evals.outputs.results-file }}
        with:
          name: ${{ steps.evals.outputs.artifact-name }}
          path: |
            ${{ steps.evals.outputs.results-file }}
            ${{ steps.evals.outputs.report-file }}
