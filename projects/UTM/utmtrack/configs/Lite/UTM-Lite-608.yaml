# The second of the shipped model's three runs: UTM-Lite.yaml's result, fine-tuned on longer and
# taller clips, which train the memory and the paper's matcher too.
_BASE_: UTM-Lite.yaml
MODEL:
  WEIGHTS: output/lite/model_final.pth
DATASETS:
  TRAIN_WEIGHTS: (0.45, 0.36, 0.06, 0.03, 0.1)
INPUT:
  CLIP:
    LENGTH: 3
    PASTE_PROBABILITY: 0.4
  WINDOW:
    MAX_HEIGHT: 672
SOLVER:
  BASE_LR: 0.0001
  WARMUP_ITERS: 20
  STAGE_ENDS: (0, 0, 0)
  MAX_ITER: 450
SEED: 2
OUTPUT_DIR: output/lite-608
