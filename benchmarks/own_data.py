"""Trains the `custom` config on public data laid out as a user's own. It resumes.

python -m benchmarks.own_data sbu
python -m benchmarks.own_data utkinect
python -m benchmarks.own_data hour
"""

import csv
import json
from pathlib import Path

import click
import numpy as np

from benchmarks.commands import simba, timed
from benchmarks.public_data import write_sbu, write_utkinect


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--out", default="runs/sbu", type=click.Path(path_type=Path))
def sbu(out: Path) -> None:
    """The five folds."""
    scores = []
    for number, globs in enumerate(write_sbu(out), 1):
        simba(
            *("train", "custom", f"data.path={out / 'clips'}", f"data.layout={out / 'sbu.yaml'}"),
            *("data.persons=2", f"data.test={','.join(globs)}", f"out={out / f'fold{number}'}"),
        )
        scores.append(json.loads((out / f"fold{number}/results.json").read_text())["top1"])
        print(f"fold {number}: {scores[-1]:.2%}", flush=True)
    print(f"mean: {sum(scores) / len(scores):.2%}")


def found(action: tuple[str, int, int], segments: list[dict]) -> bool:
    """One segment of the right class covers at least half of the action."""
    name, first, last = action
    return any(
        segment["prediction"] == name
        and 2 * (min(last, int(segment["end_frame"])) - max(first, int(segment["start_frame"])) + 1)
        >= last - first + 1
        for segment in segments
    )


@main.command()
@click.option("--out", default="runs/utkinect", type=click.Path(path_type=Path))
@click.option("--validate", is_flag=True, help="Train on subjects 1 to 3, and test on 4 and 5.")
def utkinect(out: Path, validate: bool) -> None:
    """Trains on the actions of subjects 1 to 5, and labels the others' whole recordings."""
    actions, run = write_utkinect(out), out / ("validation" if validate else "model")
    tested = range(4, 6) if validate else range(6, 11)
    untrained = ",".join(f"s{subject:02}_*" for subject in range(tested[0], 11))
    simba(
        *("train", "custom", f"data.path={out / 'clips'}", "data.layout=kinect_v1"),
        *(f"data.test={untrained}", f"score={not validate}", f"out={run}"),
    )
    names = [name for name in actions if int(name[1:3]) in tested]
    recordings = (out / f"recordings/{name}.txt" for name in names)
    segments = list(csv.DictReader(simba("predict", run, *recordings, "--timeline").splitlines()))
    hits = [
        found(action, [segment for segment in segments if segment["clip"] == name])
        for name in names
        for action in actions[name]
    ]
    print(f"found {sum(hits)} of {len(hits)} actions, with {len(segments)} segments")


@main.command()
@click.option("--out", default="runs/utkinect", type=click.Path(path_type=Path))
def hour(out: Path) -> None:
    """Times the model of `utkinect` on its recordings, repeated to an hour at 30 a second."""
    recordings = sorted((out / "recordings").iterdir())
    frames = np.concatenate([np.loadtxt(path)[:, 1:] for path in recordings])
    np.savetxt(out / "hour.csv", np.resize(frames, (30 * 3600, frames.shape[1])), "%.4f", ",")
    seconds, memory = timed("predict", out / "model", out / "hour.csv", "--timeline")
    print(f"{seconds:.1f} s, {memory:.0f} MB")


if __name__ == "__main__":
    main()
