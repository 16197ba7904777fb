"""Runs one check under another tool. It takes the check's name, a device and a folder."""

import sys
from pathlib import Path

from benchmarks.gpu_checks import run_check
from simba.process import run_as_the_program

if __name__ == "__main__":
    run_as_the_program(lambda: run_check(*sys.argv[1:3], Path(sys.argv[3])))
