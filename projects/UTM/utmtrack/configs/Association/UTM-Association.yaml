# The shipped association model. See docs/association.md for the command and its cost.
MODEL:
  META_ARCHITECTURE: UTMAssociation
DATASETS:
  TRAIN: [lite_trajectories, lite_train]
  TRAIN_WEIGHTS: (2, 1)
INPUT:
  ROLLOUT:
    NETWORK_FRACTION: 0.38
    NETWORK_START: 0.15
DATALOADER:
  NUM_WORKERS: 16
SOLVER:
  IMS_PER_BATCH: 32
  BASE_LR: 0.002
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 100
  MAX_ITER: 150000
  CHECKPOINT_PERIOD: 2000
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_VALUE: 10.0
SEED: 1
OUTPUT_DIR: output/association
VERSION: 2
