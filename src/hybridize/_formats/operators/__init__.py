"""What the operators of ONNX, MXNet and Paddle have in common, as plain functions over tensors."""
