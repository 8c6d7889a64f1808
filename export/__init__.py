"""Training, evaluation and ONNX export. The daemon never imports this."""
