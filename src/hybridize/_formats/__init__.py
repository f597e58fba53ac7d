"""Model files: our own, and those of ONNX, MXNet and Paddle."""
