PYTHON ?= python$(file <.python-version)
PREFIX ?= /usr/local
BIN := .venv/bin
FOLDERS := host timeline topology module tracer lab measure cli

# Tests and benchmarks run as plain root, with no user to hand their files to.
ifneq ($(shell id -u),0)
AS_ROOT := sudo env -u SUDO_UID -u SUDO_GID PYTHONDONTWRITEBYTECODE=1 \
	$(if $(LATPROBE_SAMPLES),LATPROBE_SAMPLES="$(LATPROBE_SAMPLES)")
endif

.PHONY: setup setup-dev packages native demo lint test stress bench dist install uninstall clean

# Past any shim or link, which may lie in a home folder that other users cannot enter.
INTERPRETER := $(realpath $(shell $(PYTHON) -c 'import sys; print(sys.executable)' 2>/dev/null))

# An environment that was made in another folder would run that folder's code.
MADE_FOR := $(CURDIR) $(INTERPRETER)
ifneq ($(file <.venv/installed),$(MADE_FOR))
.PHONY: .venv/installed
VENV_FLAGS := --clear
endif

# The bytecode is made now, so that `sudo latprobe` leaves no folder of root's in the checkout.
setup: .venv/installed native
	@$(BIN)/python -m compileall -q $(FOLDERS)

setup-dev: setup .venv/installed-dev
	@scripts/install-packages scripts/debian-test-packages.txt

packages:
	@scripts/install-packages scripts/debian-build-packages.txt scripts/debian-packages.txt

native: packages
	@$(MAKE) -s -j$$(nproc) -f native.mk

.venv/installed: pyproject.toml setup.py | native
	$(if $(INTERPRETER),,$(error $(PYTHON) does not run. Install it, or name it with PYTHON=))
	$(INTERPRETER) -m venv $(VENV_FLAGS) .venv
	$(BIN)/pip install -q -e .
	@echo "$(MADE_FOR)" >$@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@

demo: setup
	$(BIN)/latprobe vm -- sh -c 'latprobe mmio eth0 && latprobe route --ping -n 200'

# mypy cannot follow setup.py's folder mapping, so it gets the same layout as links.
build/typing/latprobe:
	mkdir -p $@
	ln -sf $(addprefix ../../../,$(FOLDERS)) $@

lint: setup-dev build/typing/latprobe
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

test: lint
	$(AS_ROOT) $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder

stress: setup-dev
	$(AS_ROOT) $(BIN)/pytest -m stress

bench: setup-dev
	$(AS_ROOT) $(BIN)/python -m bench $(BENCH)

dist: setup-dev
	$(BIN)/python -m build

# The user builds and downloads; root only unpacks. setuptools would ship an earlier build's files.
install: setup
	rm -rf build/wheels build/lib.* *.egg-info
	$(BIN)/pip wheel -q -w build/wheels .
	$(AS_ROOT) scripts/system-wide install "$(PREFIX)" "$(INTERPRETER)" build/wheels

uninstall:
	$(AS_ROOT) scripts/system-wide uninstall "$(PREFIX)"

clean:
	rm -rf .venv build dist host/built *.egg-info
