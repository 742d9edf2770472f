PYTHON ?= python3
BIN := .venv/bin
RESNET := examples/resnet18/generated/resnet18_faulty.onnx
MINILM := examples/minilm/generated/minilm_bad_range.onnx
DECODER := examples/distilgpt2/generated/distilgpt2_faulty.onnx
RIGS := .deps/rig/.complete
# Under the rigs' folder, which every rig's board can see.
ARM := .deps/rig/arm/.complete .deps/arm-runtime
# The wheels that hold SDK 2.47 to 2.50. Their x86-64 builds have the compiler and the emulator.
OLDER_SDKS := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),$(addprefix .deps/sdks/,2.3.0 2.4.0 2.5.0 2.6.0))

.PHONY: demo resnet minilm decoder quick evidence faults test thorough lint docs benchmarks mutants

demo: .venv/.runtime
	$(BIN)/pytest examples/digits -v --qnn-device emulator --qnn-device emulator-timed

resnet: $(RESNET)
	$(BIN)/pytest examples/resnet18 -v

minilm: $(MINILM)
	$(BIN)/pytest examples/minilm -v

decoder: $(DECODER)
	$(BIN)/pytest examples/distilgpt2 -v -rP

quick: .venv/.development
	$(BIN)/pytest tests/unit -q $(ARGS)

evidence: .venv/.development
	EVIDENCE_RUNS=20000 EVIDENCE_SEEDS=20 $(BIN)/pytest tests/unit/evidence -q -rP -n 2 --dist worksteal $(ARGS)

# FAULTS is the share of the sweep that runs, such as 0.1.
FAULTS ?= all
faults: .venv/.development $(RIGS)
	QNNVAL_FAULTS=$(FAULTS) $(BIN)/pytest tests/integration/faults tests/integration/runners/ai_hub/test_faults.py \
		-q -n 2 --dist worksteal $(ARGS)

# Tests skip, with the reason, where the model or the rigs could not be had. With CI=true they fail instead.
test: .venv/.development $(OLDER_SDKS)
	-$(MAKE) --no-print-directory --keep-going --jobs 2 $(RESNET) $(RIGS) $(ARM)
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

thorough: export QNNVAL_THOROUGH = 1
thorough: test

benchmarks: $(RESNET) $(RIGS)
	$(BIN)/python -m benchmarks $(ARGS)

# ARGS is the number of workers, 1 by default.
mutants: .venv/.mutants
	$(BIN)/python -m tests.mutants $(ARGS)

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A link to a page or heading that is not there is a warning, and a warning is an error.
docs: .venv/.docs
	$(BIN)/sphinx-build -q --fail-on-warning --fresh-env --doctree-dir .site/.doctrees docs .site

.venv/.runtime: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --upgrade 'pip>=25.1'
	$(BIN)/pip install -q -e '.[emulator]'
	touch $@

.venv/.development: .venv/.runtime
	$(BIN)/pip install -q -e '.[ai-hub,emulator,labgrid,tflite]' --group test --group lint
	touch $@

.venv/.docs: .venv/.runtime
	$(BIN)/pip install -q --group docs
	touch $@

.venv/.mutants: .venv/.runtime
	$(BIN)/pip install -q --group mutants
	touch $@

.deps/sdks/%: | .venv/.runtime
	$(BIN)/pip install -q --no-deps --upgrade --target $@.partial onnxruntime-qnn==$*
	mv $@.partial $@

$(RESNET): examples/resnet18/prepare.py | .venv/.development
	$(BIN)/python $<

$(MINILM): examples/minilm/prepare.py | .venv/.development
	$(BIN)/python $<

$(DECODER): examples/distilgpt2/prepare.py | .venv/.development
	$(BIN)/python $<

$(RIGS): testbed/rigs/fetch.sh
	bash $< $(CURDIR)/.deps/rig

.deps/rig/arm/.complete: testbed/rigs/fetch_arm.sh
	bash $< $(CURDIR)/$(@D)

# Of the emulator's release, so that it loads what the tests build.
.deps/arm-runtime: .venv/.runtime
	rm -rf $@ $@.partial
	$(BIN)/pip install -q --no-deps --only-binary :all: --platform manylinux_2_34_aarch64 --target $@.partial \
		"$$($(BIN)/pip freeze | grep '^onnxruntime.qnn==')"
	mv $@.partial $@
