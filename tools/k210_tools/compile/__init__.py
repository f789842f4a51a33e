"""ONNX and TFLite to kmodel V3. docs/internals/compiler.md walks through the stages."""
