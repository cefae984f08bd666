_BASE_: ../Base-UTM.yaml
DATASETS:
  TRAIN: [mot20_train]
  TEST: [mot20_test]
# 10,000 iterations of pre-training, then epochs of 4,465 (8,931 frames).
SOLVER:
  STAGE_ENDS: (10000, 99300, 108230)
  STEPS: (23395, 36790, 50185, 63580, 76975, 90370, 103765, 117160, 130555)
  MAX_ITER: 143950
OUTPUT_DIR: output/mot20_public
