"""ONNX and TFLite to kmodel V3. docs/compiler.md walks through the stages."""
