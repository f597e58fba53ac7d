"""The GPU back end: the fused schedule as Triton kernels, and what runs them."""
