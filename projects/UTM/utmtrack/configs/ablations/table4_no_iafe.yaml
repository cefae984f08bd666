# Table 4: without IAFE.
_BASE_: full.yaml
MODEL:
  IAFE:
    BOOSTING: False
    ERASING: False
OUTPUT_DIR: output/ablations/table4_no_iafe
