name: hango-eval
description: Fails a pull request that made your AI agent worse, and says what broke.
branding:
  icon: check-circle
  color: green

# An empty input means its default. scripts/sync_inputs.py writes the inputs.
inputs:
  max-regression:
    description: "Percentage points by which the overall pass rate may fall. Default: 0."
  fail-on-task-regression:
    description: Also fail when any one task goes from passing to failing.
  fail-under:
    description: Fail when the mean score is below this, with or without a baseline.
  max-cost-increase:
    description: Fail when the suite costs this many percent more than in the baseline.
  fail-on-drift:
    description: With --record, fail if the branch's pass rate is significantly below what it used to be.
  confidence:
    description: "Fail only on a significant drop, adding attempts until that is clear; 'off' fails on any. Default: 0.95."
  base-url:
    description: Address of the agent server.
  api-key:
    description: Key for the agent server.
  api-profile:
    description: A file that describes a server whose API differs from hango's, or 'langgraph'.
  python:
    description: "Interpreter or virtual environment for your Python code, if not the gate's own. Default: in the host action, the job's python."
  tasks:
    description: "Folder of task files. Default: evals/tasks."
  select:
    description: Run tasks whose folder or id holds one of these words, or that have it as a tag.
  only:
    description: Run exactly these task ids.
  label:
    description: "Name of this run and of its results file. Default: like pr-12-a41c7d2 or main-16199e8."
  record:
    description: "Make this run the next baseline. It keeps the current baseline's history. Default: true on the baseline branch."
  gateway:
    description: Watch a server's model calls, which it sends to this address.
  replay:
    description: Record model calls, and replay the baseline's. A task that behaves as recorded costs nothing.
  live:
    description: "Run every task against the real model, and record its calls for later replays. Default: with replay, true in a scheduled run."
  reuse:
    description: Results of an earlier run of this change, whose attempts count where the agent behaves the same. One a line.
  replay-ignore:
    description: In a replay, ignore the parts of a request that match this RE2 pattern. One a line.
  replay-watch:
    description: If these files have changed, run every task against the real model. One a line.
  repeat:
    description: "The minimum number of attempts at each task. Default: 1."
  max-attempts:
    description: "The most attempts that the gate may choose for one task. Default: 40."
  timeout:
    description: "Time that the agent has for one attempt. Default: 5m."
  retry-for:
    description: "How long a failing request is retried. Default: 20s."
  concurrency:
    description: "Attempts in flight at once. Default: 8."
  results-dir:
    description: "Folder for results, journals and logs. Default: evals/results."
  namespace:
    description: "A word to add to agents' slugs, so that runs on one tenant share no agents. Default: like pr-12; none on the baseline branch."
  baseline:
    description: Results file to compare with.
  resume:
    description: Keep the finished attempts of the last run with this label.
  budget:
    description: Start no more attempts once this much is spent.
  price:
    description: Your own price for a model, in dollars for a million tokens. It comes before the list price. One a line.
  shard:
    description: Run part I of N, to be merged later.
  push:
    description: Also send the scores to 'braintrust'. Langfuse gets them whenever its keys are set.
  trace-url:
    description: Link to a trace, with {trace_id} or {run_id} in it.
  report:
    description: Also write the report to this file, as .md, .html, .xml (JUnit) or .json. One a line.
  share-conversations:
    description: Put one failing conversation of each task that got worse in the HTML report.
  github-token:
    description: "Reads the baseline and writes the comment. Default: the job's token."
    default: ${{ github.token }}
  baseline-branch:
    description: "Branch whose runs are the baseline. Default: the pull request's base if it has a baseline, else the default branch."
  baseline-artifact:
    description: "Name of the baseline's artifact. Give each gate in a repository its own. Default: hango-eval-results."
  baseline-file:
    description: Results file to compare with, in place of an artifact.
  missing-baseline:
    description: "Whether a change with no baseline should 'fail' or 'pass'. Default: fail."
  comment:
    description: "Keep one comment on the pull request up to date. Default: true."
  merge:
    description: Folder of shards' results to join and gate.
  working-directory:
    description: Folder to run in, such as one project of a monorepo. Other paths are relative to it.

outputs:
  verdict:
    description: pass, fail, inconclusive or no-baseline.
  pass-rate:
    description: This run's pass rate, from 0 to 1, over the tasks that were compared.
  baseline-pass-rate:
    description: The baseline's pass rate over the same tasks. Empty without a baseline.
  results-file:
    description: The results, relative to the workspace. Empty if nothing ran.
  report-file:
    description: The HTML report beside them.
  replay-file:
    description: The recording of model calls beside them. Empty without replay.
  artifact-name:
    description: The name to upload these files under. It is the baseline's only on the baseline branch.
  comment-url:
    description: The comment, if there is one.

runs:
  using: docker
  image: Dockerfile
