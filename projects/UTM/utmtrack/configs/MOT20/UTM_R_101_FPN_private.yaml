_BASE_: UTM_R_101_FPN_public.yaml
DATASETS:
  PRETRAIN: [crowdhuman_train, mot20_train, market1501, cuhk03]
# 80,000 iterations of pre-training, then the same 30 epochs.
SOLVER:
  STAGE_ENDS: (80000, 169300, 178230)
  STEPS: (93395, 106790, 120185, 133580, 146975, 160370, 173765, 187160, 200555)
  MAX_ITER: 213950
TEST:
  PUBLIC_DETECTIONS: False
OUTPUT_DIR: output/mot20_private
