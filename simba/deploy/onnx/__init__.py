"""ONNX: building the graph, exporting it, and scoring with ONNX Runtime."""
