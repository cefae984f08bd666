# Table 6: unweighted messages.
_BASE_: full.yaml
MODEL:
  MATCHER:
    MESSAGE_TYPE: 2
OUTPUT_DIR: output/ablations/table6_type2
