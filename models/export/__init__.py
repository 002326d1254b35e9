"""Models as files: the stored artifact, and ONNX."""
