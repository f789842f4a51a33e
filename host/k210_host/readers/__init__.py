"""Reading ONNX and TFLite files."""
