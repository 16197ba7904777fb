"""Times `accelerate launch` on one and on two CPU ranks of one thread each, start-up included.

python -m benchmarks.scaling
"""

import os
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from tabulate import tabulate

from benchmarks.commands import simba
from benchmarks.ntu_files import performance, sample_names
from benchmarks.reference_data import NW_UCLA_DATA

LAUNCH = Path(__file__).parents[1] / "launch"
JOBS = {
    "nw_ucla": ["nw_ucla", NW_UCLA_DATA, "train.max_steps=80"],
    "ntu": ["ntu60_xsub", "data.path=ntu.simba", "streams=joint", "train.max_steps=24"],
    "one_piece": ["nw_ucla", NW_UCLA_DATA, "streams=joint", "train.max_steps=40"],
}


def prepare_ntu(folder: Path) -> None:
    """Generated clips of NTU's shape. A step's time does not depend on what they show."""
    (folder / "ntu").mkdir()
    random = np.random.default_rng(0)
    for name, label in islice(sample_names(60), 480):
        (folder / f"ntu/{name}.skeleton").write_text(performance(label, random, persons=2))
    simba("prepare", folder / "ntu", "--out", folder / "ntu.simba")


def seconds(folder: Path, settings: str, ranks: int, *arguments: str) -> float:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with TemporaryDirectory() as out:
        started = time.monotonic()
        subprocess.run(
            [
                *(sys.executable, "-m", "accelerate.commands.launch", f"--num_processes={ranks}"),
                *(f"--config_file={LAUNCH / settings}.yaml", LAUNCH / "train.py", *arguments),
                *("score=false", f"out={out}"),
            ],
            cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1", "PATH": path},
            check=True, capture_output=True,
        )  # fmt: skip
        return time.monotonic() - started


@click.command(help=__doc__)
@click.option("--job", "jobs", multiple=True, default=list(JOBS), type=click.Choice(JOBS))
@click.option("--settings", default="ddp", help="A file of launch/, such as zero1.")
def main(jobs: tuple[str, ...], settings: str) -> None:
    with TemporaryDirectory() as name:
        prepare_ntu(folder := Path(name))
        for job in jobs:
            # One step first, so that neither side compiles the kernels.
            seconds(folder, settings, 2, *JOBS[job], "streams=joint", "train.max_steps=1")
            one, two = (seconds(folder, settings, ranks, *JOBS[job]) for ranks in (1, 2))
            row = {"job": job, "1 rank, s": one, "2 ranks, s": two, "ratio": one / two}
            print(tabulate([row], "keys", "github", floatfmt=".2f"), flush=True)


if __name__ == "__main__":
    main()
