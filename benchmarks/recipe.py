"""Runs a recipe on five public data sets. It resumes.

python -m benchmarks.recipe runs/trial train.mirror=false    # On validation clips, to choose by.
python -m benchmarks.recipe runs/final --test --seeds 0,1,2  # On the test clips, once.
"""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import mean, stdev

import click
from tabulate import tabulate

from benchmarks.commands import simba
from benchmarks.public_data import PUBLIC_SETS, PublicSet
from simba import read
from simba.data.pending import Job
from simba.data.splits import Selection, Split
from simba.data.store import write_store

FIGURES = ("top1", "balanced_accuracy", "calibration_error")


def prepared(name: str, data: PublicSet, folder: Path, test: bool) -> list[Path]:
    """A data set for each fold. One for validation holds no test clip of the first fold."""
    folds = data.tests if test else data.tests[:1]
    paths = [folder / f"{name}{n}{'' if test else '_validation'}.simba" for n in range(len(folds))]
    for path, globs in zip(paths, folds, strict=True):
        if not path.exists():
            dataset = read(data.path, **data.reading)
            source = dataset.as_pending()
            if not test:
                train = Split.choose(dataset, Selection(test=globs)).train
                source = replace(source, jobs=[Job("", lambda c=dataset[n]: c) for n in train])
            write_store(source, path, globs if test else data.validation)
    return paths


@click.command(help=__doc__)
@click.argument("out", type=click.Path(path_type=Path))
@click.argument("settings", nargs=-1)
@click.option("--config", default="custom", show_default=True)
@click.option("--sets", default=",".join(PUBLIC_SETS), show_default=True)
@click.option("--seeds", default="0,1,2", show_default=True)
@click.option("--test", is_flag=True, help="Score the test clips. Choose nothing by them.")
@click.option("--jobs", default=1, help="Runs at once; with more than one, each gets one core.")
def main(
    out: Path, settings: tuple[str, ...], config: str, sets: str, seeds: str, test: bool, jobs: int
) -> None:
    (folder := out / "data").mkdir(parents=True, exist_ok=True)
    data = {n: prepared(n, PUBLIC_SETS[n](folder), folder, test) for n in sets.split(",")}
    runs = [(n, seed, path) for seed in seeds.split(",") for n, own in data.items() for path in own]

    def results_of(run: tuple[str, str, Path]) -> dict:
        _, seed, path = run
        own, started = out / f"{path.stem}_seed{seed}", time.time()
        threads = {"OMP_NUM_THREADS": "1" if jobs > 1 else str(os.cpu_count())}
        simba(
            "train", config, f"data.path={path}", f"seed={seed}", f"out={own}", *settings, **threads
        )
        results = json.loads((own / "results.json").read_text())
        click.echo(f"{own}: {results['top1']:.1%} in {time.time() - started:.0f} s", err=True)
        return results

    with ThreadPoolExecutor(jobs) as pool:
        found = list(zip(runs, pool.map(results_of, runs), strict=True))
    rows = []
    for name in data:
        by_seed = [[own for run, own in found if run[:2] == (name, s)] for s in seeds.split(",")]
        figures = [[100 * mean(r[key] for r in folds) for folds in by_seed] for key in FIGURES]
        rows.append([name, *map(mean, figures), stdev(figures[0]) if len(by_seed) > 1 else 0])
    rows.append(["mean", *(mean(row[n] for row in rows) for n in range(1, 5))])
    headers = ["set", "top-1, %", "balanced", "calibration error", "spread of top-1"]
    print(tabulate(rows, headers, floatfmt=".1f"))


if __name__ == "__main__":
    main()
