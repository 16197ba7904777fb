# ONNX Runtime and TensorRT have no build for a later Python yet.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
EXTRAS = dev,deepspeed,onnx
BIN = .venv/bin

.PHONY: demo test lint

demo: .venv/.installed
	$(BIN)/simba train demo

# The tests start hundreds of processes, which should not each compile the same source.
test: .venv/.installed-dev
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=2 \
		--dist=loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	# uv unpacks these 7 GB in a third of pip's time.
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt \
		--editable '.[$(EXTRAS)]'
	# mamba-ssm's Python half is a test's oracle. It is kept off the path, and needs no CUDA.
	-MAMBA_FORCE_BUILD=TRUE MAMBA_SKIP_CUDA_BUILD=TRUE $(BIN)/pip install --quiet --upgrade \
		--no-deps --no-build-isolation --target .venv/oracles mamba-ssm==2.3.2.post1
	touch $@
