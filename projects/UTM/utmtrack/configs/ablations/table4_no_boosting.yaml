# Table 4: without IABA.
_BASE_: full.yaml
MODEL:
  IAFE:
    BOOSTING: False
OUTPUT_DIR: output/ablations/table4_no_boosting
