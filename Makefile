PYTHON ?= python3
BIN := .venv/bin
# Two workers of one thread each. A module or a class stays on one worker, with its fixtures.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadscope
UV := $(BIN)/uv

.PHONY: demo test test-fresh test-lowest test-newest lint install constraints

demo: install
	$(BIN)/mmref demo

test: install
	$(PYTEST)

test-fresh: install
	$(BIN)/pytest tests/fresh --confcutdir tests/fresh --durations 10

# The suite and the bundled models, on the two ends of what setup.py allows.
test-lowest: RESOLUTION := lowest-direct
test-newest: RESOLUTION := highest
test-lowest test-newest: install
	$(BIN)/pip install uv
	$(UV) venv --clear --python $(PYTHON) .venv-$@
	$(UV) pip install --python .venv-$@ --resolution $(RESOLUTION) -e ".[export,openvino,serve]"
	$(UV) pip install --python .venv-$@ -e ".[dev]"
	$(subst $(BIN),.venv-$@/bin,$(PYTEST))
	.venv-$@/bin/python tests/fresh/answers.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e ".[dev]"
	touch $@

constraints:
	grep '^#' constraints.txt > constraints.new
	$(BIN)/pip list --format freeze | grep -vE '^((mmref|pip|uv|triton)==|nvidia-|cuda-)' \
		| sed 's/+.*//' >> constraints.new
	mv constraints.new constraints.txt
