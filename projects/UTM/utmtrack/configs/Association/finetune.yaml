# Adapts the shipped association model to your own motion: set DATASETS.TRAIN to its directory.
_BASE_: UTM-Association.yaml
MODEL:
  WEIGHTS: association
DATASETS:
  TRAIN: []
  TRAIN_WEIGHTS: ()
INPUT:
  ROLLOUT:
    SYNTHETIC_FRACTION: 0.1
    NETWORK_FRACTION: 0.0
SOLVER:
  BASE_LR: 0.0003
  MAX_ITER: 3000
  CHECKPOINT_PERIOD: 500
OUTPUT_DIR: output/association-finetune
