PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench clean

demo: $(VENV)/ready
	$(BIN)/python examples/digits.py data/digits
	$(BIN)/shardfmt pack data/digits/train.npz -o data/digits/train --overwrite
	$(BIN)/shardfmt pack data/digits/test.npz -o data/digits/test --overwrite
	$(BIN)/shardfmt info data/digits/train
	$(BIN)/shardfmt verify data/digits/train
	$(BIN)/python examples/train_torch.py data/digits/train data/digits/test --epochs 30
	$(BIN)/python examples/train_keras.py data/digits/train data/digits/test --epochs 30

test: lint
	$(BIN)/pytest

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/ready $(VENV)-bench/ready
	$(VENV)-bench/bin/python -m benchmarks.race
	$(BIN)/python -m benchmarks.startup
	$(BIN)/python -m benchmarks.packing
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.remote

clean:
	rm -rf $(VENV) $(VENV)-bench dist .hypothesis .*_cache

$(VENV)/ready: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable . --requirement requirements-dev.txt
	touch $@

$(VENV)-bench/ready: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv $(VENV)-bench
	$(VENV)-bench/bin/python -m pip install --quiet --editable . --requirement benchmarks/requirements.txt
	$(VENV)-bench/bin/python -m pip install --quiet --no-deps mosaicml-streaming
	touch $@
