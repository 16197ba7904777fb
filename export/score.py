"""The same as `simba predict`."""

from simba.cli import predict
from simba.process import run_as_the_program

if __name__ == "__main__":
    run_as_the_program(predict)
