"""The same as `simba export onnx`."""

from simba.cli import to_onnx
from simba.process import run_as_the_program

if __name__ == "__main__":
    run_as_the_program(to_onnx)
