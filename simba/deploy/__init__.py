"""Exports a trained model to ONNX and TensorRT."""
