PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint gpu

demo: $(READY)
	$(BIN)/boltzkit demo

test: $(READY)
	$(BIN)/pytest

# On a machine with a GPU. DATA is the benchmarks' data folder.
gpu: $(READY)
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'PyTorch finds no GPU.'"
	$(BIN)/pytest tests/gpu
	$(BIN)/pip install --quiet --constraint constraints.txt rbms learnergy
	$(BIN)/python benchmarks/gpu.py $(DATA)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
