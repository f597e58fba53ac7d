"""The PyTorch front end. It alone imports PyTorch, and is imported only once the user has."""

from hybridize._marks import CAPTURE_MODULES

CAPTURE_MODULES.add(__name__)
