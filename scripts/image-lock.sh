#!/usr/bin/env bash
# Locks the image's dependencies, and the build backend, from pyproject.toml. Needs uv.
# Arguments go to `uv pip compile`, such as --upgrade.
set -euo pipefail
cd "$(dirname "$0")/.."
echo 'flit_core<5' | uv pip compile pyproject.toml - --python-version 3.13 --python-platform linux \
  --generate-hashes --no-header --no-annotate --quiet --output-file requirements/image.txt "$@"
