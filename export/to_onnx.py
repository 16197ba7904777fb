"""The same as `simba export onnx`."""

from simba.cli import to_onnx

if __name__ == "__main__":
    to_onnx()
