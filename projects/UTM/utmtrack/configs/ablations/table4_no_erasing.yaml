# Table 4: without IAEA.
_BASE_: full.yaml
MODEL:
  IAFE:
    ERASING: False
OUTPUT_DIR: output/ablations/table4_no_erasing
