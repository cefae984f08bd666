# Table 4: without memory aggregation.
_BASE_: full.yaml
MODEL:
  MEMORY:
    NAME: AverageMemory
OUTPUT_DIR: output/ablations/table4_average_memory
