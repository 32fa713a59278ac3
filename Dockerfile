FROM docker.io/library/python:3.13-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

COPY requirements/runtime.txt /opt/hango-eval/requirements/
RUN ["python", "-m", "pip", "install", "--quiet", "--require-hashes", "--only-binary=:all:", \
     "--requirement=/opt/hango-eval/requirements/runtime.txt"]

COPY . /opt/hango-eval/
RUN ["python", "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation", "/opt/hango-eval"]

# No shell: it would drop the inputs whose names hold a hyphen. -I keeps the workspace off sys.path.
ENTRYPOINT ["/usr/local/bin/python", "-I", "-u", "/opt/hango-eval/entrypoint.py"]
