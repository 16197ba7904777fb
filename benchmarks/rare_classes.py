"""The recall of two classes that keep only a tenth of their training clips. It resumes.

python -m benchmarks.rare_classes runs/rare [key=value ...]
"""

from dataclasses import replace
from pathlib import Path

import click
import numpy as np

import simba
from benchmarks import commands
from benchmarks.reference_data import REFERENCE_FOLDER
from simba.data.pending import Job
from simba.data.store import write_store


@click.command(help=__doc__)
@click.argument("out", type=click.Path(path_type=Path))
@click.argument("settings", nargs=-1)
def main(out: Path, settings: tuple[str, ...]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    dataset, random = simba.read(REFERENCE_FOLDER / "data/all_sqe.zip"), np.random.default_rng(0)
    labels, splits = dataset.catalogue.labels, dataset.catalogue.splits
    rare, kept = random.choice(len(dataset.classes), 2, replace=False), set(range(len(dataset)))
    for label in rare:
        own = random.permutation([n for n in splits["train"] if labels[n] == label])
        kept -= set(own[len(own) // 10 :])
    if not (path := out / "data.simba").exists():
        jobs = [Job("", lambda clip=dataset[n]: clip) for n in sorted(kept)]
        write_store(replace(dataset.as_pending(), jobs=jobs), path, [])
    commands.simba("train", "custom", f"data.path={path}", f"out={out / 'run'}", *settings)
    test = np.array(splits["test"])
    right = simba.load(out / "run").predict(dataset[n] for n in test).argmax(1) == labels[test]
    for label in rare:
        print(f"{dataset.classes[label]}: {right[labels[test] == label].mean():.1%}")
    print(f"all classes: {right.mean():.1%}")


if __name__ == "__main__":
    main()
