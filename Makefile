PYTHON ?= python3
BIN := .venv/bin
RESULTS := evals/results
LABEL ?= local
BASE ?= base
IS_NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'

# $(call pip_install,ENVIRONMENT) ARGUMENTS. It prints nothing unless it fails.
pip_install = @$(1)/bin/python -m pip install --quiet --quiet --disable-pip-version-check

.PHONY: demo test lint eval eval-compare bench image-test test-langgraph lock

# The product and its local server, which is all that the demo needs.
.venv/.product: pyproject.toml requirements/dev.txt
	@$(PYTHON) $(IS_NEW_ENOUGH) || { \
		echo "hango-eval needs Python 3.11 or later, which $(PYTHON) is not."; \
		echo "Name one, as in: make $(MAKECMDGOALS) PYTHON=python3.12"; exit 1; } >&2
	@echo "Installing into .venv, which takes about a minute."
	@# Without --clear, an existing environment would keep its old interpreter.
	@$(PYTHON) -m venv $$([ ! -x $(BIN)/python ] || $(BIN)/python $(IS_NEW_ENOUGH) || echo --clear) .venv
	$(call pip_install,.venv) --constraint requirements/dev.txt --editable '.[local]'
	@touch $@

.venv/.tools: .venv/.product
	$(call pip_install,.venv) --no-deps --requirement requirements/dev.txt
	@touch $@

demo: .venv/.product
	$(BIN)/hango-eval demo

# Tests run real agents from an environment that has nothing of ours, as users do.
build/frameworks/.installed: requirements/frameworks.txt | .venv/.product
	@echo "Installing the agent frameworks that the tests run into $(@D)."
	@$(BIN)/python -m venv --clear $(@D)
	$(call pip_install,$(@D)) --no-deps --requirement $<
	@touch $@

# Each test imports them afresh, and a third of that process's time would go to the garbage collector.
build/frameworks/.tuned: build/frameworks/.installed
	@echo 'import atexit, gc; gc.set_threshold(100_000); atexit.register(gc.freeze)' \
		> "$$(echo $(@D)/lib/python*/site-packages)/collect_seldom.pth"
	@touch $@

test: .venv/.tools build/frameworks/.tuned
	@# Tests start many processes, each of which compiles what it imports if it may not write bytecode.
	@env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest --quiet --override-ini verbosity_test_cases=-2 \
		--numprocesses auto --dist worksteal $(ARGS)

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

eval: .venv/.product
	$(BIN)/hango-eval run --label '$(LABEL)' $(ARGS)

eval-compare: .venv/.product
	$(BIN)/hango-eval compare '$(RESULTS)/$(BASE).json' '$(RESULTS)/$(LABEL).json' $(ARGS)

image-test: .venv/.tools
	scripts/image-test.sh

# Peers and the LangGraph server get environments of their own: they are never dependencies.
build/peers/%/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet aiohttp $*
	@touch $@

bench: .venv/.tools build/peers/pydantic-evals/.installed build/peers/inspect-ai/.installed
	$(BIN)/python -m benchmarks.speed $(ARGS)

build/langgraph/bin/langgraph:
	$(PYTHON) -m venv build/langgraph
	build/langgraph/bin/python -m pip install --quiet 'langgraph-cli[inmem]==0.4.40' --editable '.[local]'

test-langgraph: .venv/.tools build/langgraph/bin/langgraph
	LANGGRAPH_EXECUTABLE=build/langgraph/bin/langgraph $(BIN)/pytest tests/targets/server/langgraph/test_real_server.py

# Needs uv. The image and the host action install runtime.txt, which also holds the build backend.
LOCK := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
lock:
	echo 'flit_core<5' | $(LOCK) - --generate-hashes --output-file requirements/runtime.txt $(ARGS)
	$(LOCK) --extra local --group dev --output-file requirements/dev.txt $(ARGS)
	$(subst pyproject.toml,requirements/frameworks.in,$(LOCK)) --output-file requirements/frameworks.txt $(ARGS)
