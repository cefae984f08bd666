# Fine-tunes the shipped model on your own data: set DATASETS.TRAIN to its directory.
_BASE_: UTM-Lite-608.yaml
MODEL:
  WEIGHTS: utm-lite
  ROI_HEADS:
    CLASS_NAMES: []
    NUM_CLASSES: 1
DATASETS:
  TRAIN: []
  TRAIN_WEIGHTS: ()
INPUT:
  CLIP:
    PASTE_PROBABILITY: 0.0
SOLVER:
  BASE_LR: 0.0004
  WARMUP_ITERS: 30
  STAGE_ENDS: (0, 0, 0)
  MAX_ITER: 300
  CHECKPOINT_PERIOD: 100
TRACKER:
  CLASSES: []
OUTPUT_DIR: output/finetune
