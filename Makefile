PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test e2e lint protos

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python .venv --editable '.[postgres,kafka]' --group dev
	touch $@

test: .venv/installed
	$(BIN)/pytest --numprocesses 3 --ignore tests/e2e

e2e: .venv/installed
	$(BIN)/pytest tests/e2e

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

protos:
	$(BIN)/python -m grpc_tools.protoc -Iprotos --python_out=. --pyi_out=. protos/skyeval/protocol/*.proto
