#!/usr/bin/env bash
# Installs the gate from its lock into an environment of its own, and changes nothing in the job's.
# Usage: install.sh FOLDER
set -euo pipefail
case $1 in /*) environment=$1 ;; *) environment=$PWD/$1 ;; esac
project=$(cd "$(dirname "$0")/.." && pwd)

refuse() {
  echo "::error title=Agent evals::$1"
  exit 2
}

[ "${RUNNER_OS:-}" != Windows ] || refuse "hango-eval does not run on Windows. Use a Linux or macOS runner."

cd / # away from the workspace, whose settings for uv are not meant for us
has_uv=$(uv --version 2>/dev/null || true)
probe='import sys; assert sys.version_info >= (3, 11); print(sys.executable)'
[ -n "$has_uv" ] || probe="import pip; $probe"

# The job's own Python may be older. Hosted runners keep newer ones in their tool cache.
for python in python3 python python3.{14,13,12,11} "${RUNNER_TOOL_CACHE:-}"/Python/3.1[1-4].*/*/bin/python ""; do
  [ -n "$python" ] || refuse "hango-eval needs Python 3.11 or later, with pip or uv. Add actions/setup-python."
  python=$("$python" -I -c "$probe" 2>/dev/null) && break
done

[ ! -e "$environment" ] || [ -f "$environment/pyvenv.cfg" ] || refuse "$environment exists and is no environment."
"$python" -I -m venv --clear --without-pip "$environment"
if [ -n "$has_uv" ]; then
  install=(uv pip install --python "$environment/bin/python")
else
  install=("$python" -I -m pip --python "$environment/bin/python" install --disable-pip-version-check --no-compile)
fi
install+=(--quiet --no-deps)
"${install[@]}" --require-hashes --only-binary=:all: --requirement "$project/requirements/runtime.txt"
"${install[@]}" --no-cache-dir --no-index --no-build-isolation "$project"
