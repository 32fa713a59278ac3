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
      - run: pip install -r requirements.txt
      - id: evals
        uses: ./.github/actions/hango-eval/host
        with:
          # The recording is uploaded with the results. It holds the model's replies, tool arguments and
          # reasoning, and no prompt or tool result. Whoever can read the repository can download it.
          replay: true
          fail-on-task-regression: true
          fail-on-drift: ${{ inputs.fail-on-drift }}
        env: # whatever your agent reads
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
