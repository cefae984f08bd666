# Table 3 (a): separate detection and embedding. A second ResNet-101 embeds the boxes.
_BASE_: full.yaml
MODEL:
  IAFE:
    BOOSTING: False
    ERASING: False
  EMBEDDING_HEAD:
    SEPARATE_BACKBONE: True
  MEMORY:
    NAME: AverageMemory
  MATCHER:
    NAME: HungarianMatcher
OUTPUT_DIR: output/ablations/table3_sde
