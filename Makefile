PYTHON ?= python3
BIN := .venv/bin

# Nothing started from here can reach AWS.
export AWS_EC2_METADATA_DISABLED := true
export AWS_ACCESS_KEY_ID := test
export AWS_SECRET_ACCESS_KEY := test
export AWS_DEFAULT_REGION := us-east-1
export AWS_ENDPOINT_URL := http://127.0.0.1:9

# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint chaos mutations bench

demo: .venv/.demo
	$(BIN)/python examples/demo/tour.py

# The tests spend more than half of their time waiting, so it takes seven to keep two cores busy.
# With work stealing, no pytest process sits idle while another has slow tests still to start.
# pydantic's search for plugins reads every installed package's metadata, in each new process.
test: .venv/.all
	PYDANTIC_DISABLE_PLUGINS=true $(BIN)/pytest -q -n 7 --dist worksteal $(ARGS)

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

chaos: .venv/.all
	TEST_FRESH_PYTHON=1 $(BIN)/python -m tests.chaos.drill $(ARGS)

mutations: .venv/.all
	$(BIN)/python -m tests.chaos.mutations $(ARGS)

bench: .venv/.all
	$(BIN)/python -m benchmarks $(ARGS)

.venv/.pip:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "pip>=25.1"
	touch $@

.venv/.demo: .venv/.pip pyproject.toml
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

.venv/.all: .venv/.pip pyproject.toml
	$(BIN)/pip install -q -e ".[dev,database,django,encryption,otel,redis]" \
		--group test --group check
	touch $@
