"""The code behind `nn.functional`. It runs as it is in every mode, so sizes may be symbolic."""

from hybridize._marks import trust_module

trust_module(__name__)
