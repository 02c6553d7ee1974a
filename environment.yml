# What PyPI cannot supply (detectron2, spaCy's model, Java), and the torch they were built for.
# On a node with an NVIDIA driver the solver picks the CUDA builds; elsewhere, see `make env CUDA=`.
name: vqa
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - detectron2
  - pytorch=2.10
  - torchvision
  - spacy
  - spacy-model-en_core_web_sm
  - openjdk
