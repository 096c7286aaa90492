# From the checkout: conda env create -f environment.yml
# The libraries come from pyproject.toml, through pip, since conda-forge's PyTorch trails its releases.
name: vmrlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14  # as in .python-version
  - pip
  - pip:
      - -e .
