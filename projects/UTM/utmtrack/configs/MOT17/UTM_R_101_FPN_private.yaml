_BASE_: UTM_R_101_FPN_public.yaml
DATASETS:
  PRETRAIN: [crowdhuman_train, mot17_train, market1501, cuhk03]
# 80,000 iterations of pre-training, then the same 30 epochs.
SOLVER:
  STAGE_ENDS: (80000, 133160, 138476)
  STEPS: (87974, 95948, 103922, 111896, 119870, 127844, 135818, 143792, 151766)
  MAX_ITER: 159740
TEST:
  PUBLIC_DETECTIONS: False
OUTPUT_DIR: output/mot17_private
