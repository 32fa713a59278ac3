#!/usr/bin/env bash
# Locks the image's dependencies, and the build backend, from pyproject.toml. Needs uv.
# Arguments go to `uv pip compile`, such as --upgrade.
set -euo pipefail
cd "$(dirname "$0")/.."
# cryptography is a fifth of the size, and PyGithub uses it only to sign in as an app.
echo 'flit_core<5' | uv pip compile pyproject.toml - --python-version 3.13 --python-platform linux \
  --no-emit-package cryptography \
  --generate-hashes --no-header --no-annotate --quiet --output-file requirements/image.txt "$@"
