PYTHON ?= python3
EXTRAS ?= test
BIN := .venv/bin
OLDEST := .venv/oldest
DGL := .venv/dgl
PEERS ?= $(HOME)/.cache/graphtap-bench/envs
SPREAD := --numprocesses=auto --maxprocesses=4 --dist=loadfile --no-loadscope-reorder

# The tests start Python hundreds of times, and each would compile the sources anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-oldest test-dgl rehearse-gpu lint bench

demo: .venv/has-base
	$(BIN)/graphtap demo

# ARGS goes to pytest: --slow adds the long tests, and --gpu, with EXTRAS=test,cuda13, a real GPU.
test: .venv/has-$(EXTRAS)
	$(BIN)/pytest $(SPREAD) $(ARGS)

# The SDK alone, on the lower bounds of its dependencies, against a current server.
test-oldest: .venv/has-$(EXTRAS) $(OLDEST)/has-sdk
	SERVER_PYTHON=$(abspath $(BIN))/python $(OLDEST)/bin/pytest -p support.server_elsewhere \
		$(SPREAD) --slow --ignore tests/sdk/ingest/test_public_sets.py \
		--ignore tests/kernels/links/test_twins.py \
		-k 'not (emulated or serve_listens or the_demo or random_tables or lowest_memory)' \
		tests/sdk/cli tests/sdk/ingest tests/sdk/protocol tests/sdk/test_loader.py \
		tests/sdk/test_options.py tests/changes/test_append.py tests/changes/test_changes.py \
		tests/kernels/links

# `to_dgl`, in the benchmarks' environment for DGL, which needs an older torch. It takes micromamba.
test-dgl: .venv/has-$(EXTRAS) $(DGL)/has-sdk
	DGLBACKEND=pytorch SERVER_PYTHON=$(abspath $(BIN))/python $(DGL)/bin/python -m pytest \
		-p support.server_elsewhere --slow tests/sdk/check_dgl.py

# The GPU report, with the emulator as its card. It needs the extras test-cuda and torch.
rehearse-gpu: .venv/has-$(EXTRAS)
	$(BIN)/python -P tests/support/rehearse_gpu.py

lint: .venv/has-lint,$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 clients/graphtap
	$(BIN)/lint-imports --no-cache

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(OLDEST)/has-sdk: clients/pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST)
	grep -v sys_platform $< | grep -oE '[a-z-]+>=[0-9.]+' | sed 's/>=/==/' > $(OLDEST)/bounds.txt
	$(OLDEST)/bin/python -m pip install --quiet --constraint $(OLDEST)/bounds.txt \
		--editable './clients[formats]' 'pandas==2.2.*' hypothesis polars pytest pytest-xdist safetensors
	touch "$@"

$(DGL)/has-sdk: clients/pyproject.toml
	bash benchmarks/peers/install_peers.sh $(PEERS) dgl
	$(PEERS)/dgl/bin/python -m venv --clear --system-site-packages $(DGL)
	$(DGL)/bin/python -m pip install --quiet --editable './clients[numpy1]' hypothesis pytest
	touch "$@"

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter base,$*),,[$*])"
	touch "$@"
