# Every target builds the virtual environment if it has to. `make help` lists them.

PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(if $(shell command -v python$(PYTHON_VERSION)),python$(PYTHON_VERSION),python3)
CONFIG ?= configs/stein_paradox.toml
VENV   ?= .venv

COMMA   := ,
BIN     := $(VENV)/bin
PYTEST  := $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal
USER_ENV := $(VENV)/.installed
DEV_ENV := $(VENV)/.installed-dev
# A study with a .R file of its name is skipped without R. With R, the extra [r] is installed where it is needed.
R_ENV   := $(if $(R_HOME)$(shell command -v R),$(VENV)/.installed-r)
R_STUDIES := $(basename $(notdir $(wildcard configs/*.R)))
STUDIES := $(filter-out $(if $(R_ENV),,$(R_STUDIES)),$(basename $(notdir $(wildcard configs/*.toml))))
SOURCE  := $(shell find riskmc -name '*.py')
# Plug-ins and data files sit beside the configs. A study depends on the data that it names, and on
# every .py file there if it names one, since plug-ins may import each other.
SIDECARS := $(shell find configs -type f ! -name '*.toml' ! -name '*.pyc' ! -name '* *')
inputs = $(foreach file,$(SIDECARS),$(if $(shell grep -lsE '$(if $(filter %.py,$(file)),^ *name *=.*:|^[^\#]*\.py:,$(notdir $(file)))' $(1)),$(file)))
# However new, a table is out of date unless `sweep` wrote it: `make run ARGS=...` writes there too.
replaced = $(shell { cksum < results/$(1).parquet | cmp -s - results/.$(1).cksum; } 2>/dev/null || echo always)

.PHONY: always run sweep check baselines test test-all lint bench coverage clean help
.SECONDEXPANSION:

run: $(USER_ENV)  ## Run one study: make run CONFIG=configs/poisson.toml ARGS="--seed 2"
	$(BIN)/riskmc run "$(CONFIG)" $(ARGS)

sweep: $(STUDIES:%=results/%.parquet)  ## Run every config whose table is out of date; safe with -j

results/%.parquet: configs/%.toml $$(call inputs,configs/$$*.toml) $$(call replaced,$$*) $(SOURCE) $(USER_ENV)
	$(BIN)/riskmc run $< -o $@ --quiet
	@cksum < $@ > results/.$*.cksum

check: $(STUDIES:%=check-%)  ## Run every config afresh, and compare it with its committed baseline
	$(if $(R_ENV),,@echo "Skipped, as R is not installed: $(R_STUDIES)")

check-%: $(USER_ENV)
	$(BIN)/riskmc check configs/$*.toml results/baselines/$*.parquet

baselines: $(STUDIES:%=baseline-%)  ## Overwrite the committed baselines

baseline-%: $(USER_ENV)
	@rm -f results/baselines/$*.parquet  # git has it, so riskmc need not keep a backup
	$(BIN)/riskmc run configs/$*.toml -o results/baselines/$*.parquet --fresh --quiet

test: $(DEV_ENV) $(R_ENV)  ## Run the tests, but for those marked slow
	$(PYTEST) -m "not slow" $(ARGS)

test-all: $(DEV_ENV) $(R_ENV)  ## Run every test
	$(PYTEST) $(ARGS)

lint: $(DEV_ENV)  ## Check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(DEV_ENV)  ## Time riskmc beside its peers; ARGS=--help lists the parts
	$(BIN)/python benchmarks/speed/bench.py $(ARGS)

coverage: $(DEV_ENV)  ## Measure the coverage of the 95% intervals; ARGS="SEEDS REPLICATES..." resizes the risk tables
	PYTHONPATH=tests $(BIN)/python benchmarks/interval_calibration/heavy_tail_intervals.py
	PYTHONPATH=tests $(BIN)/python benchmarks/interval_calibration/compare_intervals.py
	PYTHONPATH=tests $(BIN)/python benchmarks/interval_calibration/risk_intervals.py $(ARGS)

clean:  ## Remove the virtual environment, the tables of `make sweep` and the checkpoints in results/
	rm -rf $(VENV) $(STUDIES:%=results/%.parquet) $(STUDIES:%=results/.%.cksum)
	rm -rf results/*.parquet.checkpoints results/baselines/*.parquet.checkpoints

help:  ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-10s %s\n", $$1, $$2}' Makefile

$(USER_ENV): pyproject.toml .python-version
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < ($(subst .,$(COMMA),$(PYTHON_VERSION))))' || { \
	  echo "riskmc requires Python $(PYTHON_VERSION) or later; $(PYTHON) is $$($(PYTHON) --version 2>&1)." >&2; \
	  echo "Install it, or give its path: make PYTHON=/path/to/python$(PYTHON_VERSION)" >&2; exit 1; }
	@# venv does not replace the interpreter links of an existing environment, and PYTHON may be one of them.
	interpreter=$$($(PYTHON) -c 'import os, sys; print(os.path.realpath(sys.executable))') && \
	  rm -f $(BIN)/python $(BIN)/python3* && "$$interpreter" -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q riskmc
	@touch $@

$(DEV_ENV): $(USER_ENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	@touch $@

$(foreach study,$(R_STUDIES),check-$(study) baseline-$(study) results/$(study).parquet): $(R_ENV)

$(VENV)/.installed-r: $(USER_ENV)
	$(BIN)/python -m pip install --quiet --editable ".[r]"
	@touch $@
