"""Turns ONNX nodes into the compiler's ops."""
