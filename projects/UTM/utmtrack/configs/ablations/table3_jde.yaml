# Table 3 (b): joint detection and embedding, with nothing fed back.
_BASE_: full.yaml
MODEL:
  IAFE:
    BOOSTING: False
    ERASING: False
  MEMORY:
    NAME: AverageMemory
  MATCHER:
    NAME: HungarianMatcher
OUTPUT_DIR: output/ablations/table3_jde
