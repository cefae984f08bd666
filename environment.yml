# conda env create -f environment.yml && conda activate utm && pip install .
# For CUDA, change cpu* to cuda*.
name: utm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13  # the newest that Detectron2 is built for
  - detectron2=*=cpu*
  - pip
