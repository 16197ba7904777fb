"""Tries settings on NW-UCLA without touching its test view. It resumes.

python -m benchmarks.validation [key=value ...]

It trains nw_ucla_small on subjects 1 to 7 of the training views and scores subjects 8 to 10. Clips
that also occur in the test view are left out of both.
"""

import hashlib
from pathlib import Path

import click
import numpy as np

from benchmarks.commands import simba as run_simba
from simba import load
from simba.data.dataset import Dataset
from simba.data.opening import open_dataset, read_options
from simba.running.config import load_config
from simba.scoring.runtime import fuse

CONFIG, HELD_OUT = "nw_ucla_small", ("s08", "s09", "s10")


def write_split(dataset: Dataset, folder: Path) -> None:
    prints, splits = dataset.catalogue.fingerprints, dataset.catalogue.splits
    for number in splits["train"][~np.isin(prints[splits["train"]], prints[splits["test"]])]:
        clip = dataset[number]
        side = "test" if clip.name.split("_")[1] in HELD_OUT else "train"
        (place := folder / side / dataset.classes[clip.label]).mkdir(parents=True, exist_ok=True)
        np.save(place / clip.name, clip.keypoints)


@click.command(help=__doc__)
@click.argument("settings", nargs=-1)
@click.option("--out", default="runs/validation", type=click.Path(path_type=Path))
def main(settings: tuple[str, ...], out: Path) -> None:
    sources, clips = load_config([CONFIG, *settings]).data.sources(), out / "clips"
    options = read_options("kinect_v1", None, None)
    write_split(open_dataset(sources, options), clips)
    run = out / hashlib.sha256(repr(settings).encode()).hexdigest()[:8]
    data = f"data.path={clips}", "data.layout=kinect_v1"
    run_simba("train", CONFIG, *settings, *data, "score=false", f"out={run}")

    model, held_out = load(run), open_dataset([str(clips / "test")], options)
    labels = np.array([model.classes.index(held_out.classes[clip.label]) for clip in held_out])
    scores = model.stream_scores(clip.keypoints for clip in held_out)
    by_stream: dict[str, np.ndarray] = dict(zip(model.streams, scores.swapaxes(0, 1), strict=True))
    if len(by_stream) > 1:
        by_stream["fused"] = fuse(scores)
    for name, p in by_stream.items():
        loss = -np.log(p[np.arange(len(p)), labels]).mean()
        print(f"{name}: {np.mean(p.argmax(1) == labels):.1%} of {len(p)}, log loss {loss:.3f}")


if __name__ == "__main__":
    main()
