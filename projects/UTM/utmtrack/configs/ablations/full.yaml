# The whole model, as in the last row of Tables 3 to 6. The paper cross-validates on MOT16's
# training videos; these configs train on their first halves and test on the second.
_BASE_: ../MOT16/UTM_R_101_FPN_public.yaml
DATASETS:
  TRAIN: [mot16_train_half]
  TEST: [mot16_val_half]
SOLVER:
  STAGE_ENDS: (10000, 36580, 39238)
  STEPS: (13987, 17974, 21961, 25948, 29935, 33922, 37909, 41896, 45883)
  MAX_ITER: 49870
OUTPUT_DIR: output/ablations/full
