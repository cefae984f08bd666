# The paper's model and stages with ResNet-50 and a short schedule, on the first halves of MOT17.
# tools/convert_detr_backbone.py writes its initial weights.
_BASE_: ../Base-UTM.yaml
MODEL:
  WEIGHTS: output/detr_r50.pth
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  RESNETS:
    DEPTH: 50
    STRIDE_IN_1X1: False
  ANCHOR_GENERATOR:
    ASPECT_RATIOS: [[1.5, 2.5, 3.5]]
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 256
DATASETS:
  PRETRAIN: [lite_market1501]
  TRAIN: [lite_train]
  TEST: ()
DATALOADER:
  NUM_WORKERS: 12
INPUT:
  FORMAT: RGB
SOLVER:
  IMS_PER_BATCH: 2
  BASE_LR: 0.0005
  WARMUP_ITERS: 100
  STAGE_ENDS: (200, 1400, 1500)
  STEPS: (900, 1200, 1600, 1800)
  MAX_ITER: 2000
  AMP:
    ENABLED: True
SEED: 1
OUTPUT_DIR: output/mot17_half_r50
