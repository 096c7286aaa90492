# From the checkout: conda env create -f environment.yml
# A test keeps this list equal to the one in pyproject.toml.
name: vmrlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.14
  - cloudpickle>=3.1
  - filelock>=4.7
  - h5py>=3.16
  - ipykernel>=7.4
  - ipython>=9.19
  - ipywidgets>=8.1
  - jinja2>=3.1
  - jupyter_client>=8.10
  - jupyterlab>=4.7
  - loky>=3.7
  - matplotlib>=3.11
  - nbclient>=0.11
  - nbformat>=5.11
  - numpy>=2.6
  - pandas>=3.1
  - papermill>=2.7
  - pooch>=1.9
  - psutil>=7.2
  - safetensors>=0.8
  - scipy>=1.18
  - seaborn>=0.13
  - threadpoolctl>=3.8
  - pytorch>=2.16
  - tqdm>=4.70
  - tyro>=1
  - pip
  - pip:
      - -e .
