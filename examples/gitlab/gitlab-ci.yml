# Save as .gitlab-ci.yml, with a copy of hango-eval in vendor/hango-eval and your agent's keys as CI/CD variables.
# Add a weekly pipeline schedule on the default branch: it runs live, and fails on drift.
# Merge requests have no verdict until the default branch has recorded a baseline.
evals:
  image: python:3.13
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  variables:
    GIT_DEPTH: 0 # so that git can find where a merge request left the default branch
  before_script:
    - pip install -r requirements.txt
    - bash vendor/hango-eval/host/install.sh /opt/gate
    - ln -s /opt/gate/bin/hango-eval /usr/local/bin/
  script:
    - | # Fetch the default branch's newest results and recording.
      mkdir -p baseline
      newest=$CI_API_V4_URL/projects/$CI_PROJECT_ID/jobs/artifacts/$CI_DEFAULT_BRANCH/raw/evals/results
      for file in evals.json evals.replay; do
        reply=$(curl --silent --show-error --retry 3 --header "JOB-TOKEN: $CI_JOB_TOKEN" --output "baseline/$file" \
          --write-out '%{http_code} %{redirect_url}' "$newest/$file?job=$CI_JOB_NAME")
        case $reply in
          200*) ;;
          # Not --location, which would send the token to the storage host.
          30*) curl --silent --show-error --retry 3 --fail --output "baseline/$file" "${reply#* }" ;;
          404*) rm -f "baseline/$file" ;;
          *) echo "$file could not be fetched: HTTP $reply"; exit 3 ;;
        esac
      done
    - | # GitLab also answers 404 when no pipeline was wholly successful, as with a blocking manual job.
      has_run_before() {
        [ -e .evals/recorded ] || git grep -q 'hango-eval run' HEAD^ -- "${CI_CONFIG_PATH:-.gitlab-ci.yml}" 2>/dev/null
      }
      if [ ! -e baseline/evals.json ] && [ "$EVALS_NEW_HISTORY" != true ] && has_run_before; then
        echo "GitLab has no baseline to serve, though this job has run on $CI_DEFAULT_BRANCH before."
        echo "Only a wholly successful pipeline counts, so give manual jobs 'allow_failure: true'."
        echo "To start a new history instead, run a pipeline on $CI_DEFAULT_BRANCH with EVALS_NEW_HISTORY=true."
        exit 3
      fi
    - | # The baseline may be later than the merge request's base. Test the two merged, so that both have its commits.
      if [ "$CI_PIPELINE_SOURCE" = merge_request_event ] && [ -e baseline/evals.json ]; then
        recorded=$(python -c 'import json, sys; print(json.load(sys.stdin)["git_commit"] or "")' < baseline/evals.json)
        if [ -n "$recorded" ] && ! git merge-base --is-ancestor "$recorded" HEAD 2>/dev/null; then
          if [ "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME" != "$CI_DEFAULT_BRANCH" ] ||
            ! git fetch --quiet origin "$CI_DEFAULT_BRANCH" ||
            ! git -c user.name=evals -c user.email=evals@localhost merge --no-commit --no-ff "$recorded"; then
            echo "The baseline is of $recorded, which this branch lacks. Bring it up to date with $CI_DEFAULT_BRANCH."
            exit 3
          fi
          git diff --quiet HEAD -- requirements.txt || pip install -r requirements.txt
        fi
      fi
    - |
      [ "$CI_COMMIT_BRANCH" != "$CI_DEFAULT_BRANCH" ] || export HANGO_EVAL_RECORD=true
      [ "$CI_PIPELINE_SOURCE" != schedule ] || export HANGO_EVAL_LIVE=true HANGO_EVAL_FAIL_ON_DRIFT=true
    # The recording holds the model's replies, tool arguments and reasoning, and no prompt or tool result.
    - >
      hango-eval run --python python --label evals --baseline baseline/evals.json --replay
      --fail-on-task-regression --report evals/results/evals.html --report evals/results/evals.xml
    - |
      [ "$HANGO_EVAL_RECORD" != true ] || { mkdir -p .evals && touch .evals/recorded; }
  cache: # A merge request's last run stays here, and the next one reuses its attempts.
    key: evals-$CI_COMMIT_REF_SLUG
    when: always
    paths:
      - .evals/recorded
      - evals/results/evals.json
      - evals/results/evals.replay
  artifacts:
    when: always
    expose_as: Agent evals
    paths:
      - evals/results/evals.html
      - evals/results/evals.json
      - evals/results/evals.replay
    reports:
      junit: evals/results/evals.xml
