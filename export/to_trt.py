"""The same as `simba export trt`."""

from simba.cli import to_trt

if __name__ == "__main__":
    to_trt()
