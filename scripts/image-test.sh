#!/usr/bin/env bash
# Builds the Dockerfile, then runs the image as the action and as the command line.
#   ENGINE  docker or buildah; docker if an engine answers
#   PYTHON  an interpreter with the development dependencies; .venv's
# With buildah no image registry is used: it needs root, debootstrap and python3.13 (or BASE_PYTHON).
set -euo pipefail
cd "$(dirname "$0")/.."
image=localhost/hango-eval
engine=${ENGINE:-$(docker info >/dev/null 2>&1 && echo docker || echo buildah)}

if [ "$engine" = docker ]; then
  base=$(awk '$1 == "FROM" { print $2 }' Dockerfile)
  docker pull --quiet "$base"
  build=(docker build --no-cache --quiet)
else
  export BUILDAH_ISOLATION=${BUILDAH_ISOLATION:-chroot} STORAGE_DRIVER=${STORAGE_DRIVER:-vfs}
  base=localhost/hango-eval-base
  # pyenv's shim runs only the version that is asked for.
  python=${BASE_PYTHON:-$(PYENV_VERSION=3.13 python3.13 -c 'import sys; print(sys.executable)')}
  buildah inspect --type image "$base" >/dev/null 2>&1 || scripts/image-base.sh "$base" "$python"
  "$python" -m pip download --quiet --no-deps --only-binary=:all: -r requirements/runtime.txt -d build/wheels
  build=(buildah build --quiet --pull-never --from "$base" --volume "$PWD/build/wheels:/wheels:ro")
fi

TIMEFORMAT="Built $image with $engine in %1R s."
time "${build[@]}" --tag "$image" .

IMAGE=$image BASE_IMAGE=$base ENGINE=$engine "${PYTHON:-.venv/bin/python}" -m pytest -s tests/ci/test_image.py
