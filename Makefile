PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint install

demo: install
	$(BIN)/mmref demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

# MMEngine asks for an OpenCV that needs libGL, which servers lack; the headless one replaces it.
.venv/installed: setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[dev]"
	$(BIN)/pip install --force-reinstall --no-deps opencv-python-headless
	touch $@
