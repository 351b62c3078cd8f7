PYTHON ?= python$(shell cat .python-version)
NEWEST_PYTHON ?= python3.15
BIN := .venv/bin
READY := .venv/ready
# Two workers with a thread each end sooner than one with two. Tests of threads set their own.
TEST = OMP_NUM_THREADS=1 $(<D)/bin/pytest --numprocesses=2 --dist=worksteal

.PHONY: demo test test-floors test-newest lint gpu

demo: $(READY)
	$(BIN)/boltzkit demo

test: $(READY)
	$(TEST)

# Every dependency at the lowest version that pyproject.toml allows.
test-floors: .venv-floors/ready
	$(TEST)

# The newest Python that PyTorch and Numba support, and the newest version of every dependency.
test-newest: .venv-newest/ready
	$(TEST)

# On a machine with a GPU. DATA is the benchmarks' data folder.
gpu: $(READY)
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'PyTorch finds no GPU.'"
	$(BIN)/pytest tests/backends/cuda
	$(BIN)/pip install --quiet --constraint constraints.txt rbms learnergy
	$(BIN)/python benchmarks/gpu.py $(DATA)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# uv unpacks PyTorch several times as fast as pip does.
INSTALL = $(@D)/bin/pip install --quiet uv \
	&& $(@D)/bin/uv pip install --quiet --compile-bytecode --python $(@D)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	$(INSTALL) --editable '.[dev]' --constraint constraints.txt
	touch $@

# Each "name>=version" among the dependencies and extras becomes the constraint "name==version".
.venv-floors/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	sed -n '/^dependencies/,/^\[project.scripts/p' $< | grep -oE '[a-z0-9-]+>=[0-9.]+' \
		| sed 's/>=/==/' > $(@D)/floors.txt
	$(INSTALL) --editable '.[test]' --constraint $(@D)/floors.txt
	touch $@

.venv-newest/ready: pyproject.toml
	$(NEWEST_PYTHON) -m venv $(@D)
	$(INSTALL) --editable '.[test]' --upgrade
	touch $@
