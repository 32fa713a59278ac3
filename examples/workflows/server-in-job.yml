# Builds the pull request's server with docker compose, and watches and replays its model calls.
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
      - name: Start the server
        run: docker compose up --build --wait # see examples/compose/compose.yaml
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          OPENAI_BASE_URL: http://host.docker.internal:8788/v1 # the gateway
      - uses: ./.github/actions/hango-eval/host
        with:
          base-url: http://localhost:8000
          gateway: 172.17.0.1:8788 # the Docker bridge, where containers can reach it
          # The recording is uploaded with the results. It holds the model's replies, tool arguments and
          # reasoning, and no prompt or tool result. Whoever can read the repository can download it.
          replay: true
          fail-on-task-regression: true
          fail-on-drift: ${{ inputs.fail-on-drift }}
