"""TensorRT: the scan's plugin, the engine builder, and the scorer."""
