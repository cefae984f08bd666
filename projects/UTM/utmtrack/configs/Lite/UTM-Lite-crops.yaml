# The shipped crop backbone, for tools/distill_crop_backbone.py. SOLVER.IMS_PER_BATCH counts crops.
_BASE_: UTM-Lite.yaml
MODEL:
  WEIGHTS: output/lite-large-batch/model.safetensors
  BACKBONE:
    FREEZE_AT: 2
DATASETS:
  TRAIN_WEIGHTS: (0.42, 0.43, 0.04, 0.02, 0.09)
INPUT:
  WINDOW:
    MAX_HEIGHT: 288
    MAX_WIDTH: 288
    ZOOM: (0.4, 1.4)
SOLVER:
  IMS_PER_BATCH: 64
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.02
  MAX_ITER: 3600
SEED: 7
OUTPUT_DIR: output/lite-crops
