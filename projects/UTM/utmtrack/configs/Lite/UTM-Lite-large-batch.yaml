# The shipped model: UTM-Lite-608.yaml's result, trained further with large batches, smaller objects
# and more trainable layers. It is meant for a GPU. The last iterations train the paper's matcher.
_BASE_: UTM-Lite.yaml
MODEL:
  WEIGHTS: output/lite-608/model_final.pth
  BACKBONE:
    FREEZE_AT: 2
DATASETS:
  TRAIN_WEIGHTS: (0.29, 0.53, 0.07, 0.02, 0.09)
DATALOADER:
  NUM_WORKERS: 14
INPUT:
  WINDOW:
    ZOOM: (0.45, 1.6)
SOLVER:
  IMS_PER_BATCH: 64
  BASE_LR: 0.002
  BACKBONE_LR_FACTOR: 0.25
  WARMUP_ITERS: 150
  STAGE_ENDS: (0, 3475, 3475)
  MAX_ITER: 3850
SEED: 5
OUTPUT_DIR: output/lite-large-batch
