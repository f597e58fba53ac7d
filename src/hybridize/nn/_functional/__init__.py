"""The code behind `nn.functional`. It runs as it is in every mode, so sizes may be symbolic."""
