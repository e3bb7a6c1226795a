PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
ORACLE := .oracle/bin

.PHONY: demo test lint test-oracles test-wheel fixtures benchmark calibrate

# Status 1 is the right answer here: the fixtures include faulty runs.
demo: .venv/installed
	@$(BIN)/dcell-audit fixtures --data fixtures/dcell/val.csv || test $$? = 1

test: .venv/dev-installed
	$(BIN)/pytest -q

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The built wheel, run from outside the checkout.
test-wheel: .venv/installed
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(BIN)/pip install -q --no-deps --target "$$away/site" .; \
	cd "$$away"; PYTHONPATH=site site/bin/dcell-audit "$(CURDIR)/fixtures/dcell/lightning_logs" \
		--data "$(CURDIR)/fixtures/dcell/val.csv" --report out; \
	test -s out/report.html

test-oracles: .oracle/installed
	$(ORACLE)/pytest -q tests/upstream

fixtures: .oracle/installed
	$(ORACLE)/pip install -q --upgrade --target .oracle/old-wandb wandb==0.18.3
	$(ORACLE)/python fixtures/scripts/make_all.py .oracle/old-wandb

benchmark: .oracle/installed
	$(ORACLE)/python benchmarks/run.py $(ARGS)

# About 15 minutes. The runs are kept, so that a second call only tests them.
calibrate: .venv/dev-installed
	$(BIN)/python -m calibration build/calibration $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "$(TORCH)" -e .
	touch $@

.venv/dev-installed: .venv/installed
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

# torchcell, PEAL and the peers of the benchmarks, kept apart from the project's own needs.
.oracle/installed: pyproject.toml
	$(PYTHON) -m venv .oracle
	$(ORACLE)/pip install -q "$(TORCH)" -e ".[lightning]" pytest hypothesis torch_geometric wandb \
		tensorboard tbparse networkx matplotlib hydra-core python-dotenv time-machine
	$(ORACLE)/pip install -q --no-deps --ignore-requires-python torchcell==1.8.4 peal-xai==0.1.0
	touch $@
