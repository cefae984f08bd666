_BASE_: Base-DMAN.yaml
DATASETS:
  TRAIN: [mot16_train]
  TEST: [mot16_test]
OUTPUT_DIR: output/dman_mot16
