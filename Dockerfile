FROM docker.io/library/python:3.13-slim

# GitHub builds this in every job, so nothing is resolved, built or compiled that a run does not need.
COPY requirements/image.txt /opt/hango-eval/requirements/
RUN ["python", "-B", "-m", "pip", "install", "--quiet", "--no-cache-dir", "--disable-pip-version-check", \
     "--root-user-action=ignore", "--require-hashes", "--no-deps", "--only-binary=:all:", "--no-compile", \
     "--requirement=/opt/hango-eval/requirements/image.txt"]

COPY . /opt/hango-eval/
# The base image has no bytecode, even for the standard library. warm_up writes it for what is used.
RUN cd /opt/hango-eval \
    && python -m flit_core.wheel --outdir /tmp/wheel \
    && python -m zipfile --extract /tmp/wheel/*.whl /usr/local/lib/python3.13/site-packages \
    && rm -r /tmp/wheel \
    && python -I -m hango_eval.ci.github.warm_up

# No shell: it would drop the inputs whose names hold a hyphen. -I keeps the workspace off sys.path.
ENTRYPOINT ["/usr/local/bin/python", "-I", "-B", "-u", "/opt/hango-eval/entrypoint.py"]
