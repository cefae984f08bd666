# The first of the shipped model's three runs. See docs/training.md for the commands and their cost.
MODEL:
  META_ARCHITECTURE: UTM
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE:
    NAME: build_timm_backbone
    FREEZE_AT: 3
  TIMM:
    NUM_CONV: 1
  ANCHOR_GENERATOR:
    SIZES: [[16, 28, 50, 92, 170, 310]]
    ASPECT_RATIOS: [[2.5, 0.75]]
    OFFSET: 0.5
  PROPOSAL_GENERATOR:
    NAME: QualityRPN
    MIN_SIZE: 2
  RPN:
    IN_FEATURES: [p3]
    CONV_DIMS: [48]
    IOU_THRESHOLDS: [0.3, 0.5]
    LOSS_WEIGHT: 6.0
    BBOX_REG_LOSS_WEIGHT: 0.5
    PRE_NMS_TOPK_TRAIN: 400
    POST_NMS_TOPK_TRAIN: 48
    PRE_NMS_TOPK_TEST: 2000
    POST_NMS_TOPK_TEST: 400
    NMS_THRESH: 0.5
  ROI_HEADS:
    NAME: UTMROIHeads
    IN_FEATURES: [p3]
    # COCO's first classes in its order, so that a COCO detector's indices need no class_names.
    CLASS_NAMES: [person, bicycle, car, motorcycle, airplane, bus, train, truck]
    NUM_CLASSES: 8
    ANY_OBJECT: True
    IOU_THRESHOLDS: [0.45]
    BATCH_SIZE_PER_IMAGE: 64
    POSITIVE_FRACTION: 0.45
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    POOLER_TYPE: Gather
    POOLER_SHAPE: [7, 5]
    POOLER_SAMPLING_RATIO: 2
    NUM_CONV: 1
    CONV_DIM: 96
    NUM_FC: 2
    FC_DIM: 256
    CLS_AGNOSTIC_BBOX_REG: True
  IAFE:
    DISPLACEMENT: True
    KEY_DIM: 32
  EMBEDDING_HEAD:
    CONV_DIMS: [96]
    DIM: 128
  MATCHER:
    NAME: LearnedMatcher
    THRESHOLD: 0.64
    EDGE_GEOMETRY: 0.5
    MOTION_WEIGHT: 0.06
DATASETS:
  TRAIN: [lite_train_with_vehicles, lite_voc, lite_visdrone, lite_coco, lite_market1501]
  TRAIN_WEIGHTS: (0.37, 0.42, 0.08, 0.03, 0.1)
  TEST: ()
INPUT:
  FORMAT: RGB
  MIN_SIZE_TEST: 608
  MAX_SIZE_TEST: 1088
  CLIP:
    LENGTH: 2
    PASTE_PROBABILITY: 0.5
  WINDOW:
    ENABLED: True
    SIZE: 288
    MAX_HEIGHT: 576
    MAX_WIDTH: 480
    ZOOM: (0.55, 1.6)
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.001
  BACKBONE_LR_FACTOR: 0.4
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 100
  STAGE_ENDS: (0, 11000, 11000)
  MAX_ITER: 11000
  CHECKPOINT_PERIOD: 500
  AMP:
    ENABLED: True
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_VALUE: 5.0
TRACKER:
  CLASSES: [person]
  LOOK_SCALE: 0.73
  RPN_SCORE: 0.3
  RPN_REFINE_TWICE: False
  RPN_WEIGHT: 1.0
  RPN_ODDS: -1.5
SEED: 1
OUTPUT_DIR: output/lite
VERSION: 2
