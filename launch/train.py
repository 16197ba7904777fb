"""The script that `accelerate launch` and `deepspeed` start. It takes `simba train`'s arguments."""

from simba.cli import train
from simba.process import run_as_the_program

if __name__ == "__main__":
    run_as_the_program(train)
