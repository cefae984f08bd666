PYTHON ?= python3
ENV := $(CURDIR)/.conda
BOOTSTRAP := $(CURDIR)/.bootstrap
RUN := "$(ENV)/bin/python" -m
PROCESSES ?= 1
TRAIN = "$(ENV)/bin/python" train_net.py --resume --config-file
TRAIN_IN_PARALLEL = $(RUN) torch.distributed.run --standalone --nproc-per-node $(PROCESSES) \
	train_net.py --resume --config-file

.PHONY: demo test lint models setup

demo: setup
	$(RUN) utmtrack track demo/pets.mp4 -o output/demo --video --overwrite

test: setup
	OMP_NUM_THREADS=1 $(RUN) pytest --numprocesses 2 --dist worksteal

lint: setup
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

# Retrains the shipped models into output/. OPTIONS are config keys and values for every run.
models: setup
	$(TRAIN_IN_PARALLEL) configs/Lite/UTM-Lite.yaml $(OPTIONS)
	$(TRAIN_IN_PARALLEL) configs/Lite/UTM-Lite-608.yaml $(OPTIONS)
	$(TRAIN_IN_PARALLEL) configs/Lite/UTM-Lite-large-batch.yaml $(OPTIONS)
	$(RUN) torch.distributed.run --standalone --nproc-per-node $(PROCESSES) \
		tools/distill_crop_backbone.py $(OPTIONS)
	$(TRAIN) configs/Association/UTM-Association.yaml \
		INPUT.ROLLOUT.NETWORK output/lite-large-batch/model.safetensors $(OPTIONS)
	$(TRAIN) configs/DMAN/DMAN-Lite.yaml $(OPTIONS)

setup: .conda/.installed

.conda/.created: environment.yml
	$(PYTHON) -m pip install --quiet --upgrade --target "$(BOOTSTRAP)/python" py-rattler
	PYTHONPATH="$(BOOTSTRAP)/python" $(PYTHON) tools/get_micromamba.py "$(BOOTSTRAP)/mamba"
	"$(BOOTSTRAP)/mamba/bin/micromamba" create --quiet --yes --prefix "$(ENV)" --file environment.yml
	touch $@

# TrackEval brings the OpenCV build that needs libGL, which servers lack; the headless one replaces it.
.conda/.installed: .conda/.created setup.py
	$(RUN) pip install --quiet --editable ".[dev]"
	$(RUN) pip install --quiet --force-reinstall --no-deps opencv-python-headless
	touch $@
