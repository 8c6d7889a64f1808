"""Training, evaluation and ONNX export. Imports `streamd`; `streamd` never imports this."""
