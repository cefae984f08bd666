# Table 6: no message passing.
_BASE_: full.yaml
MODEL:
  MATCHER:
    MESSAGE_TYPE: 1
OUTPUT_DIR: output/ablations/table6_type1
