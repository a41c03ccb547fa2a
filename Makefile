# Every target sets up what it needs. PYTHON must be 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin

TOOLS := $(CURDIR)/.tools

.PHONY: install demo bench test test-slow test-infra sanitize lint constraints

install: .venv/installed

demo: .venv/installed
	$(BIN)/lorakiln bake examples --include 'handbook/*' --store .demo/store
	@$(BIN)/python examples/side_by_side.py examples/questions.jsonl .demo/store
	$(BIN)/lorakiln ask "How do I restart the logger after a power cut?" --store .demo/store -k 1
	$(BIN)/lorakiln ask "How much fuel does the supply boat carry?" --store .demo/store -k 1

# Trainers to time beside ours: any of mlora and skyrl, or none.
PEERS ?= mlora
bench: .venv/installed $(PEERS:%=.tools/%/installed)
	$(BIN)/python -m benchmarks.speed --peers $(PEERS) $(ARGS)

test: MARKED := not slow
test-slow: MARKED := slow
test test-slow: .venv/dev-installed
	@sh tests/install_s3_server.sh .tools
	PATH="$(TOOLS)/s3/bin:$$PATH" $(BIN)/pytest -n 2 -m "$(MARKED)" $(ARGS)

# Runs infra/ with the real tools, each in an environment of its own. BIN may name another one's.
test-infra: $(if $(filter .venv/bin,$(BIN)),.venv/dev-installed) \
  .tools/airflow/installed .tools/dagster/installed .tools/linters/installed \
  .tools/clients/installed .tools/mc/bin/mc .tools/llama/bin/llama-server \
  .tools/prometheus/bin/promtool .tools/emulators/installed .tools/azurite/installed \
  $(if $(LORAKILN_TEST_VLLM),,.tools/vllm/installed)
	@sh tests/install_s3_server.sh .tools
	PATH="$(TOOLS)/s3/bin:$(TOOLS)/mc/bin:$$PATH" $(BIN)/pytest $(or $(ARGS),tests/infra/slow)

# Runs the C kernels under AddressSanitizer and UBSan. Python itself leaks, and throws C++ exceptions.
sanitize: .venv/dev-installed
	SANITIZER_FLAGS="-g -fsanitize=address,undefined -fno-sanitize-recover=all" \
	  LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0 $(BIN)/pytest -s -k "native or haswell" $(ARGS) \
	  tests/models/test_operands.py tests/models/test_native.py \
	  tests/models/test_training_layers.py tests/generation/test_int8.py

lint: .venv/dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Records the installed versions as the tested set.
constraints: .venv/dev-installed
	{ echo "# The tested versions. Written by 'make constraints'."; \
	  $(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//'; } > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	  "lorakiln needs Python 3.11 or newer: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing lorakiln and its dependencies, which takes a few minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/installed

# As an orchestrator installs lorakiln: without its dependencies, and so without torch.
.tools/%/installed: infra/%/requirements.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	$(@D)/bin/pip install --quiet --no-deps --editable .
	@touch $@

.tools/linters/installed .tools/clients/installed .tools/emulators/installed: \
  .tools/%/installed: tests/infra/%.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	@touch $@

# On our own torch, so that a peer has the same kernels. mlora would pin one of 2024.
.tools/mlora/installed .tools/skyrl/installed: .tools/%/installed: benchmarks/speed/peers/%.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet "$$(grep '^torch==' constraints.txt)" --requirement $<
	$(if $(filter mlora,$*),$(@D)/bin/pip install --quiet --no-deps mlora==0.5.2)
	@touch $@

.tools/azurite/installed:
	npm install --silent --ignore-scripts --no-audit --prefix $(@D) azurite@3.35.0
	@touch $@

.tools/vllm/installed: tests/infra/install_vllm.sh infra/vllm/requirements.txt
	$(PYTHON) -m venv --clear $(@D)
	sh $< $(@D)
	@touch $@

# MinIO's client makes the users that try the policies.
.tools/mc/bin/mc:
	@sh tests/infra/install_from_conda.sh "$(TOOLS)/mc" minio-client

.tools/llama/bin/llama-server:
	@sh tests/infra/install_from_conda.sh "$(TOOLS)/llama" 'llama.cpp=9222=cpu*'

.tools/prometheus/bin/promtool:
	@sh tests/infra/install_prometheus.sh "$(TOOLS)/prometheus"
