BIN := .venv/bin
# uv finds or downloads the Python in .python-version. If uv is not installed, any python3 installs it in .venv-uv.
UV := $(or $(shell command -v uv),.venv-uv/bin/uv)

.PHONY: setup demo test lint docs reproduce reproduce-quick bench bench-decomposition

setup: .venv/installed

.venv-uv/bin/uv:
	python3 -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv

.venv/installed: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/jaxbasis demo --out demo

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(UV) pip install --quiet --python .venv --editable '.[docs]'
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --conf-dir docs . out/site

# Each script runs even if an earlier one failed. OPTIONS go to all of them, as in OPTIONS='--workers 8'.
EXPERIMENTS := $(basename $(notdir $(sort $(wildcard experiments/decomposition_*.py experiments/latent_time_*.py))))

reproduce: setup
	@failed=; for name in $(EXPERIMENTS); do \
		echo "== $$name"; $(BIN)/python -m experiments.$$name $(OPTIONS) || failed="$$failed $$name"; \
	done; [ -z "$$failed" ] || { echo "Failed:$$failed"; exit 1; }

reproduce-quick:
	@$(MAKE) --no-print-directory reproduce OPTIONS='--quick $(OPTIONS)'

bench: setup
	$(BIN)/python -m benchmarks.decomposition
	$(BIN)/python -m benchmarks.decomposition_scaling
	$(BIN)/python -m benchmarks.reading
	$(BIN)/python -m benchmarks.functions
	$(BIN)/python -m benchmarks.analysis_scaling
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.latent_time

# scdecipher needs NumPy 1, which has no build after Python 3.12, so it gets an environment of its own.
.venv-scdecipher/installed: | $(UV)
	$(UV) venv --quiet --clear --python 3.12 $(@D)
	$(UV) pip install --quiet --python $(@D) scdecipher==0.1.2 'numpy<2' torch==2.13.0
	touch $@

bench-decomposition: setup .venv-scdecipher/installed
	$(BIN)/python -m benchmarks.decomposition .venv-scdecipher/bin/python
