"""The functions of `torch.special`, and their like."""
