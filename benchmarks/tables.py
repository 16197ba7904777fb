"""Times `simba prepare` on one large table, beside pandas only parsing it.

python -m benchmarks.tables --gigabytes 1
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import pandas as pd
from tabulate import tabulate

from simba.data.synthetic import ACTIONS, animate
from simba.layouts import LAYOUTS

JOINTS = LAYOUTS["kinect_v1"].joints
DISTINCT_CLIPS, TAKES_JOINED, MISSING = 24, 3, 0.02


def _rows(action: str, random: np.random.Generator, long: bool) -> pd.DataFrame:
    clip = np.concatenate([animate(action, random) for _ in range(TAKES_JOINED)])[:, 0]
    clip[random.random(clip.shape[:2]) < MISSING] = np.nan
    frames = np.arange(len(clip))
    if long:
        table = pd.DataFrame(clip.reshape(-1, 3), columns=list("xyz"))
        return table.assign(frame=frames.repeat(len(JOINTS)), joint=JOINTS * len(clip))
    names = [f"{joint}_{axis}" for joint in JOINTS for axis in "xyz"]
    return pd.DataFrame(clip.reshape(len(clip), -1), columns=names).assign(frame=frames)


def write_table(path: Path, size: float, long: bool) -> None:
    """Labelled videos of about 150 frames, with some joints missing."""
    random, actions = np.random.default_rng(0), list(ACTIONS) * (DISTINCT_CLIPS // len(ACTIONS))
    tables = [_rows(action, random, long).assign(label=action, video="@") for action in actions]
    texts = [table.to_csv(header=False, index=False, float_format="%.5f") for table in tables]
    with path.open("w") as file:
        file.write(",".join(tables[0].columns) + "\n")
        for number in range(sys.maxsize):
            if file.tell() >= size:
                break
            file.write(texts[number % len(texts)].replace("@", f"video_{number}"))


def _cost(*arguments: object) -> tuple[float, float]:
    """Python's seconds, and its peak resident memory in MB."""
    started = time.time()
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(status)
    return time.time() - started, usage.ru_maxrss / 1e3


@click.command(help=__doc__)
@click.option("--gigabytes", default=1.0)
def main(gigabytes: float) -> None:
    rows = []
    for shape, long in (("a row for each frame", False), ("a row for each joint", True)):
        with TemporaryDirectory() as folder:
            write_table(table := Path(folder, "all.csv"), gigabytes * 1e9, long)
            parse = "import sys, pandas; pandas.read_csv(sys.argv[1])"
            ours = _cost("-m", "simba", "prepare", table, "--out", Path(folder, "all"))
            rows.append([shape, *ours, *_cost("-c", parse, table)])
    print(tabulate(rows, ["table", "prepare, s", "MB", "pandas, s", "MB"], floatfmt=".1f"))


if __name__ == "__main__":
    main()
