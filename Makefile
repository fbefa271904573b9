PYTHON ?= python$(shell cat .python-version)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: install test lint demo lock keys

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock .python-version
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

# MARKS='' adds the slow tests, and those that need real data, SLURM and Chromium: see .ci/run.
MARKS ?= not data and not slurm and not browser and not slow
test: install
	.venv/bin/pytest --numprocesses 2 -m '$(MARKS)'

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

demo: install
	test -f demo/params.yaml || .venv/bin/gen2balance init demo --preset demo
	cd demo && ../.venv/bin/snakemake results/table5.csv scores results/report.html --quiet rules
	@cat demo/results/table5.md
	@echo
	@echo "Table:  demo/results/table5.csv"
	@echo "Clips:  demo/data/synthetic/"
	@echo "Report: demo/results/report.html"

# Versions only. As constraints they install nothing by themselves, so one file serves every platform.
lock:
	.venv/bin/pip list --format freeze --exclude-editable --exclude pip --exclude setuptools > requirements.lock

# Declares that the present code gives the released numbers: see docs/extending.md.
keys: install
	.venv/bin/python -m gen2balance.planning.code
