"""The loader, under PyTorch's path."""

from hybridize.data import DataLoader, default_collate

__all__ = ["DataLoader", "default_collate"]
