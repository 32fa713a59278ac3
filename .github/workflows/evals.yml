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

jobs:
  evals:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
      actions: read # to fetch main's results
      pull-requests: write # to comment
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        if: ${{ !vars.HANGO_EVAL_BASE_URL }}
        with:
          python-version: "3.13"
      - name: Start the local server, as no endpoint is configured
        id: local
        if: ${{ !vars.HANGO_EVAL_BASE_URL }}
        env:
          HOST: 172.17.0.1 # the Docker bridge, where the action's container can reach it
        run: |
          pip install --quiet '.[local]'
          key=$(openssl rand -hex 16)
          echo "::add-mask::$key"
          HANGO_EVAL_API_KEY=$key nohup hango-eval serve --host "$HOST" --port 8787 >"$RUNNER_TEMP/serve.log" 2>&1 &
          curl --silent --output /dev/null --retry 60 --retry-delay 1 --retry-connrefused "http://$HOST:8787" ||
            { cat "$RUNNER_TEMP/serve.log"; exit 1; }
          printf 'url=%s\nkey=%s\n' "http://$HOST:8787" "$key" >>"$GITHUB_OUTPUT"

      - id: evals
        uses: ./
        with:
          base-url: ${{ steps.local.outputs.url || vars.HANGO_EVAL_BASE_URL }}
          api-key: ${{ steps.local.outputs.key || secrets.HANGO_EVAL_API_KEY }}
          # The scripted model's results are no baseline for a real one's.
          baseline-artifact: ${{ steps.local.outputs.url && 'hango-eval-results' || 'hango-eval-endpoint-results' }}
          confidence: 0.95
          fail-on-task-regression: true
        env:
          LANGFUSE_BASE_URL: ${{ vars.LANGFUSE_BASE_URL }}
          LANGFUSE_PUBLIC_KEY: ${{ secrets.LANGFUSE_PUBLIC_KEY }}
          LANGFUSE_SECRET_KEY: ${{ secrets.LANGFUSE_SECRET_KEY }}

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && steps.evals.outputs.results-file }}
        with:
          name: ${{ steps.evals.outputs.artifact-name }} # the baseline's name only on main
          path: |
            ${{ steps.evals.outputs.results-file }}
            ${{ steps.evals.outputs.report-file }}
          if-no-files-found: error
