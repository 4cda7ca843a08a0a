# Needs only Python 3.11 or later. GPU=1 adds JAX's CUDA build.
PYTHON ?= python3
VENV ?= .venv
# Either path may hold a space, at which make's own abspath would split it.
BIN := "$(if $(filter /%,$(firstword $(VENV))),,$(CURDIR)/)$(VENV)/bin"
SPACE := $(subst ,, )
NOTEBOOKS ?= $(wildcard notebooks/[0-9]*.py)
READY := $(subst $(SPACE),\ ,$(VENV))/.installed$(if $(filter 1,$(GPU)),-gpu)

.PHONY: figures all-figures test wheel-test lint lab site results browser-test notebooks lock setup benchmark benchmark-test

# The notebooks of the two papers. Those from 20 on ask questions of our own.
figures: setup
	$(BIN)/advbias run $(wildcard notebooks/[01][0-9]_*.py)

all-figures: setup
	$(BIN)/advbias run

# The notebooks run in a scratch copy, so that they start from an empty store and leave outputs/ alone.
# They share a compilation cache there, as many compile the same programs. Two run at once, so neither may claim a GPU whole.
test: setup
	$(BIN)/python -m pytest -q -n 2
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && cp -r notebooks "$$scratch" && cd "$$scratch" && \
	JAX_COMPILATION_CACHE_DIR="$$scratch/compiled" JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0 \
	XLA_PYTHON_CLIENT_PREALLOCATE=false TF_CPP_MIN_LOG_LEVEL=3 TQDM_DISABLE=1 \
	$(BIN)/python -m pytest -q -n 2 --dist loadscope --nbval --nbval-current-env notebooks/*.ipynb

wheel-test: setup
	$(BIN)/python -m pytest -q tests/wheel

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# OPTIONS go to JupyterLab, as in OPTIONS="--no-browser --port 9000". In a container, root is often the only user.
lab: setup
	$(BIN)/jupyter lab --allow-root --LabApp.default_url=/lab/tree/notebooks/00_start_here.ipynb \
	  --ServerApp.jpserver_extensions nbclassic=False \
	  --ContentsManager.pre_save_hook=advbias.cli.pairs.keep_python_version $(OPTIONS)

# A static book of the notebooks as they were last executed, the docs, and the runs in outputs/published.
site: setup
	rm -rf docs/site/html
	$(BIN)/python docs/site/build.py . docs/site/html

results: setup
	$(BIN)/python docs/site/picture.py docs/masking.png
	$(BIN)/python docs/site/findings.py outputs > docs/results.md
	$(BIN)/python docs/site/items.py outputs > docs/items.md

# JupyterLab and the book, in a real browser: Chromium or Chrome from PATH, or CHROMIUM=path.
browser-test: setup
	$(BIN)/python -m pip install --quiet -c requirements.lock "playwright>=1.50"
	$(BIN)/python -m pytest -q -n 2 --dist loadfile tests/browser

# Rebuilds each .ipynb from its .py, and executes it. It refuses one with edits of its own.
# Jupytext expects the .py to be the newer of the two.
notebooks: setup
	$(BIN)/python -m advbias.cli.pairs $(NOTEBOOKS)
	touch -c $(NOTEBOOKS)

# Needs uv. TensorFlow, which neural-tangents declares but we never load, is left out.
lock:
	printf 'tensorflow; sys_platform == "never"\ntf2jax; sys_platform == "never"\n' | \
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --override - --no-header --no-annotate \
	  --quiet --output-file requirements.lock
	grep -v "'never'" requirements.lock > requirements.tmp && mv requirements.tmp requirements.lock

setup: $(READY)

$(READY): requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON=")'
	test -x $(BIN)/pip || $(PYTHON) -m venv "$(VENV)"
	$(BIN)/python -m pip install --quiet --no-deps -r requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation -e .
	$(if $(filter 1,$(GPU)),$(BIN)/python -m pip install --quiet -c requirements.lock "jax[cuda12]")
	touch "$@"

# OPTIONS go to `advbias run`, as in OPTIONS="-p part kernel".
# The peers are no dependency of ours, so each has an environment of its own. JAX 0.4.23 needs Python 3.11 or 3.12.
PEERS := .venv-peers

benchmark: setup $(PEERS)/pytorch/.installed $(PEERS)/old-jax/.installed
	$(BIN)/advbias run benchmarks/speed.py --profile benchmarks/benchmark.yaml \
	  $(if $(DATA_DIR),--data-dir "$(DATA_DIR)") $(OPTIONS)

# The same notebook at its small sizes, without the peers' environments. It checks answers, and keeps no times.
benchmark-test: setup
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && $(BIN)/advbias run benchmarks/speed.py --out "$$scratch"

$(PEERS)/pytorch/.installed: Makefile
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet torch==2.13.0 torchjd==0.18.0 numpy scipy tqdm requests
	$(@D)/bin/pip install --quiet --no-deps torchattacks==3.5.1
	touch $@

$(PEERS)/old-jax/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet jax==0.4.23 jaxlib==0.4.23 "numpy<2" "scipy<1.13" frozendict
	$(@D)/bin/pip install --quiet --no-deps neural-tangents==0.6.5
	touch $@
