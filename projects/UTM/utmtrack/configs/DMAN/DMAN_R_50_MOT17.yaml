_BASE_: Base-DMAN.yaml
DATASETS:
  TRAIN: [mot17_train]
  TEST: [mot17_test]
OUTPUT_DIR: output/dman_mot17
