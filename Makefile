VERSION := $(shell cat .python-version)
VENV := $(CURDIR)/.venv
UV := $(or $(shell command -v uv),$(CURDIR)/.venvs/uv/bin/uv)
PYTHON ?= $(VERSION)
export PATH := $(VENV)/bin:$(PATH)

.PHONY: repro test test-slow lint install constraints same-numbers new-numbers

repro: install
	dvc repro

test: lint
	pytest --numprocesses=2 -m 'not slow'

test-slow: install
	pytest -m slow

lint: install
	ruff check .
	ruff format --check .
	mypy
	lint-imports

# After an edit to code that trials import: see docs/development.md.
same-numbers new-numbers: %-numbers: install
	python -m symnets.pipeline.code.revisions $* $(MODULES)

install: .venv/installed

# uv finds the interpreter, or downloads it. An environment of another version is replaced.
.venv/installed: pyproject.toml constraints.txt .python-version | $(if $(shell command -v uv),,.venvs/uv/bin/uv)
	@.venv/bin/python -V 2>/dev/null | grep -qF 'Python $(VERSION).' \
	    || "$(UV)" venv --quiet --clear --seed --no-project --python '$(PYTHON)' .venv \
	    || { echo "error: Python $(VERSION) is not installed, and uv could not download it." \
	        "Install it from python.org or your package manager, then run make again," \
	        "with PYTHON=/path/to/python$(VERSION) if it is not on PATH." >&2; exit 1; }
	@"$(UV)" pip install --quiet --python .venv --compile-bytecode --constraint constraints.txt --editable '.[dev]' \
	    || { echo "error: the packages could not be installed. They need Python $(VERSION) and PyPI;" \
	        "for a mirror, set UV_DEFAULT_INDEX to its URL." >&2; exit 1; }
	touch $@

# From the root directory, since pyenv's python3 fails here if it lacks the version in .python-version.
.venvs/uv/bin/uv:
	@cd / && python3 -m venv "$(CURDIR)/.venvs/uv" \
	    && "$(CURDIR)/.venvs/uv/bin/python" -m pip install --quiet uv \
	    || { echo "error: python3 could not install uv, which provides Python $(VERSION)." \
	        "Install uv (https://docs.astral.sh/uv/), then run make again." >&2; exit 1; }

# Pin the latest releases. torch pins its own CUDA libraries, which differ between platforms.
constraints:
	pins=$$("$(UV)" pip compile --all-extras --python-version $(VERSION) --no-annotate --no-header \
	    pyproject.toml) && echo "$$pins" | grep -vE '^(nvidia|cuda)-' >constraints.txt
