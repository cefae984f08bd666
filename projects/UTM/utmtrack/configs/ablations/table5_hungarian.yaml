# Table 5: Hungarian matching.
_BASE_: full.yaml
MODEL:
  MATCHER:
    NAME: HungarianMatcher
OUTPUT_DIR: output/ablations/table5_hungarian
