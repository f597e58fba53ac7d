"""Writing graphs as ONNX."""
