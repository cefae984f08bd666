# The shipped model. See docs/training.md for the command and its cost.
_BASE_: Base-DMAN.yaml
MODEL:
  TIMM:
    NAME: resnet18.a1_in1k
  EMBEDDING_HEAD:
    DIM: 128
  DMAN:
    CROP_SIZE: [96, 48]
    STRIDE: 16
    JOINT_DIM: 128
    HIDDEN_DIM: 48
    INSPECTOR: True
DATASETS:
  TRAIN: [lite_train, lite_coco, lite_market1501]
  TRAIN_WEIGHTS: (0.42, 0.08, 0.5)
INPUT:
  MIN_SIZE_TEST: 544
  MAX_SIZE_TEST: 960
  CLIP:
    LENGTH: 4
  WINDOW:
    ENABLED: True
    SIZE: 256
    ZOOM: (0.35, 0.9)
SOLVER:
  IMS_PER_BATCH: 2
  BASE_LR: 0.001
  BACKBONE_LR_FACTOR: 0.4
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupMultiStepLR
  GAMMA: 0.35
  WARMUP_ITERS: 100
  STEPS: (1100, 1450)
  STAGE_ENDS: (0, 1600, 2000)
  MAX_ITER: 2000
  CHECKPOINT_PERIOD: 250
  AMP:
    ENABLED: True
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_VALUE: 5.0
SEED: 1
OUTPUT_DIR: output/dman
