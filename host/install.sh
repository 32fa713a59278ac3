#!/usr/bin/env bash
# Installs the gate from its lock into an environment of its own, and changes nothing in the job's.
# Usage: install.sh FOLDER
set -euo pipefail
environment=$1
project=$(cd "$(dirname "$0")/.." && pwd)

refuse() {
  echo "::error title=Agent evals::$1"
  exit 2
}

[ "${RUNNER_OS:-}" != Windows ] || refuse "hango-eval does not run on Windows. Use a Linux or macOS runner."

# The job's own Python may be older. Hosted runners keep newer ones in their tool cache.
for python in python3 python python3.{14,13,12,11} "${RUNNER_TOOL_CACHE:-}"/Python/3.1[1-4].*/*/bin/python ""; do
  [ -n "$python" ] || refuse "hango-eval needs Python 3.11 or later on the runner. Add actions/setup-python."
  python=$("$python" -I -c 'import sys; assert sys.version_info >= (3, 11); print(sys.executable)' 2>/dev/null) &&
    break
done

cd "$(dirname "$environment")" # away from the workspace, whose settings for uv are not meant for us
if uv --version >/dev/null 2>&1; then
  uv venv --quiet --clear --python "$python" "$environment"
  install=(uv pip install --quiet --python "$environment/bin/python")
else
  "$python" -I -m venv --clear "$environment"
  install=("$environment/bin/python" -I -m pip install --quiet --disable-pip-version-check --no-compile)
fi
"${install[@]}" --require-hashes --only-binary=:all: --requirement "$project/requirements/runtime.txt"
"${install[@]}" --no-cache-dir --no-index --no-deps --no-build-isolation "$project"
