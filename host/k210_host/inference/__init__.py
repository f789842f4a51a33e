"""Running a bundle, a kmodel or an ONNX file on the PC."""
