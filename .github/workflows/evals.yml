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

jobs:
  evals:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
      actions: read # to fetch the baseline
      pull-requests: write # to comment
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false

      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.13"
      - name: Start the local server, as no endpoint is configured
        id: local
        if: ${{ !vars.HANGO_EVAL_BASE_URL }}
        run: |
          pip install --quiet '.[local]'
          nohup hango-eval serve --port 8787 >"$RUNNER_TEMP/serve.log" 2>&1 &
          curl --silent --output /dev/null --retry 60 --retry-delay 1 --retry-connrefused http://127.0.0.1:8787 ||
            { cat "$RUNNER_TEMP/serve.log"; exit 1; }
          printf 'url=%s\nkey=%s\n' http://127.0.0.1:8787 any-key-will-do >>"$GITHUB_OUTPUT"

      - uses: ./host
        with:
          base-url: ${{ steps.local.outputs.url || vars.HANGO_EVAL_BASE_URL }}
          api-key: ${{ steps.local.outputs.key || secrets.HANGO_EVAL_API_KEY }}
          # The scripted model's results are no baseline for a real one's.
          baseline-artifact: ${{ steps.local.outputs.url && 'hango-eval-results' || 'hango-eval-endpoint-results' }}
          fail-on-task-regression: true
          fail-on-drift: ${{ inputs.fail-on-drift }}
        env:
          LANGFUSE_BASE_URL: ${{ vars.LANGFUSE_BASE_URL }}
          LANGFUSE_PUBLIC_KEY: ${{ secrets.LANGFUSE_PUBLIC_KEY }}
          LANGFUSE_SECRET_KEY: ${{ secrets.LANGFUSE_SECRET_KEY }}
