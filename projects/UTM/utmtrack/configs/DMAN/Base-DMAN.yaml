# The paper's networks: a Siamese ResNet-50 at 224x224, so a 49x49 cosine matrix; 512-d joint
# features; a Bi-LSTM of 512 over 8 samples. Those are the defaults of add_utm_config.
MODEL:
  META_ARCHITECTURE: DMAN
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  TIMM:
    NAME: resnet50.a1_in1k
  EMBEDDING_HEAD:
    DIM: 2048
    LOSS_WEIGHT: 1.0
  ROI_HEADS:
    NUM_CLASSES: 1
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: (1080,)
  MAX_SIZE_TRAIN: 1920
  MIN_SIZE_TEST: 1080
  MAX_SIZE_TEST: 1920
  CLIP:
    LENGTH: 5
    GAP: (0.2, 1.5)
SOLVER:
  IMS_PER_BATCH: 2
  BASE_LR: 0.0001
  WEIGHT_DECAY: 0.0
  # The paper's two steps: the spatial network, then the temporal one. Their lengths are our choice.
  STAGE_ENDS: (0, 20000, 25000)
  STEPS: ()
  MAX_ITER: 25000
TRACKER:
  DETECT_SECONDS: 0.2
VERSION: 2
