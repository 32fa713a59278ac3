# Deploys each commit and tests it where it runs. A deployment cannot reach the runner, so there is no replay.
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
      # In this job, because a job that is skipped after a failed deployment would satisfy a required check.
      - name: Deploy this commit
        id: preview
        run: | # your own script, which prints the address once the server is up
          url=$(scripts/deploy-preview.sh "evals-$GITHUB_RUN_ID")
          echo "url=$url" >> "$GITHUB_OUTPUT"
        env:
          DEPLOY_TOKEN: ${{ secrets.DEPLOY_TOKEN }}
      - uses: ./.github/actions/hango-eval/host
        with:
          base-url: ${{ steps.preview.outputs.url }}
          api-key: ${{ secrets.HANGO_EVAL_API_KEY }}
          fail-on-task-regression: true
          fail-on-drift: ${{ inputs.fail-on-drift }}
      - name: Remove the deployment
        if: ${{ always() }}
        run: scripts/remove-preview.sh "evals-$GITHUB_RUN_ID"
        env:
          DEPLOY_TOKEN: ${{ secrets.DEPLOY_TOKEN }}
