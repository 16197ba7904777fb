"""The same as `simba export trt`."""

from simba.cli import to_trt
from simba.process import run_as_the_program

if __name__ == "__main__":
    run_as_the_program(to_trt)
