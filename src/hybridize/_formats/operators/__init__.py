"""What the operators of MXNet and Paddle have in common, as plain functions over tensors."""
