_BASE_: ../Base-UTM.yaml
DATASETS:
  TRAIN: [mot17_train]
  TEST: [mot17_test]
# 10,000 iterations of pre-training, then epochs of 2,658 (5,316 frames).
SOLVER:
  STAGE_ENDS: (10000, 63160, 68476)
  STEPS: (17974, 25948, 33922, 41896, 49870, 57844, 65818, 73792, 81766)
  MAX_ITER: 89740
OUTPUT_DIR: output/mot17_public
