# Runs every task live, so that a provider's drift is seen and the baseline never expires.
# It is a workflow of its own because GitHub switches off one with a schedule, and all its other
# triggers, when a public repository has been idle for 60 days.
name: Weekly evals

on:
  schedule:
    - cron: "17 4 * * 1"

permissions: {}

jobs:
  evals:
    uses: ./.github/workflows/evals.yml
    permissions: # all that evals.yml asks for
      contents: read
      actions: read
      pull-requests: write
    with:
      fail-on-drift: true
    secrets: inherit # zizmor: ignore[secrets-inherit]
