"""Times preparing NTU files, and starting to train from a store of NTU 120's size.

python -m benchmarks.data
"""

import os
import time
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click
import numpy as np
import torch

from benchmarks.commands import timed
from benchmarks.ntu_files import performance, sample_names
from simba.data.clips import Clip
from simba.data.opening import find_clips
from simba.data.pending import Job, Options, PendingClips
from simba.data.readers import ntu
from simba.data.store import open_store, write_store
from simba.running.config import load_config

NTU120_CLIPS, MEAN_FRAMES = 113_945, 71


def write_files(folder: Path, count: int) -> list[Path]:
    """A quarter have two persons, as in NTU. Past 200, files are links to the same ones."""
    folder.mkdir()
    random, paths = np.random.default_rng(0), []
    for number, (name, label) in enumerate(islice(sample_names(120), count)):
        paths.append(folder / f"{name}.skeleton")
        if number < 200:
            paths[-1].write_text(performance(label, random, 1 + (number % 4 == 0), MEAN_FRAMES))
        else:
            paths[-1].hardlink_to(paths[number % 200])
    return paths


def plain_parser(path: Path) -> dict[str, list[np.ndarray]]:
    """Line by line, the usual way. It only parses: it neither cleans nor stores."""
    bodies: dict[str, list[np.ndarray]] = {}
    with path.open() as file:
        for _ in range(int(file.readline())):
            for _ in range(int(file.readline())):
                body = file.readline().split()[0]
                pose = np.zeros((int(file.readline()), 3), np.float32)
                for joint in range(len(pose)):
                    pose[joint] = [float(field) for field in file.readline().split()[:3]]
                bodies.setdefault(body, []).append(pose)
    return bodies


def seconds(action) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def time_preparing(root: Path, count: int) -> None:
    paths, store = write_files(root / "few", count), root / "few.simba"
    cores = os.sched_getaffinity(0)

    def prepare() -> None:
        write_store(find_clips([root / "few"], Options()), store)

    prepare()
    os.sched_setaffinity(0, {min(cores)})
    rounds = [
        (
            seconds(lambda: list(map(plain_parser, paths[:200]))) / min(count, 200),
            seconds(prepare) / count,
        )
        for _ in range(5)
    ]
    os.sched_setaffinity(0, cores)
    plain, ours = (1000 * median(times) for times in zip(*rounds, strict=True))
    print(f"A file on one core: plain {plain:.2f} ms, ours {ours:.2f} ms, {plain / ours:.1f}x")
    write_files(root / "many", 10 * count)
    for name, files in (("few", count), ("many", 10 * count)):
        taken, memory = timed("prepare", root / name, "--out", root / f"{name}.simba")
        print(f"simba prepare, {files:,} files: {taken:.1f} s, {memory:.0f} MB")


def time_starting(root: Path, clips: int) -> None:
    from simba.data.splits import Split
    from simba.running import run
    from simba.running.describing import describe
    from simba.training.batches import Batches, Clips
    from simba.training.ranks import Ranks

    few, store = open_store(root / "few.simba"), root / "large.simba"

    def clip(number: int) -> Clip:
        keypoints = few[number % len(few)].keypoints * np.float32(1 + number / 1e6)
        return Clip(
            str(number), number % 120, keypoints, (("xsub_train", "xsub_test")[number % 7 < 3],)
        )

    jobs = (Job(str(number), partial(clip, number)) for number in range(clips))
    write_store(PendingClips("generated", ntu.SIGNATURE, ntu.CLASSES, jobs, clips), store)
    arguments = ["ntu120_xsub", f"data.path={store}", f"out={root / 'run'}"]
    taken, memory = timed("train", *arguments, until="step/s")
    size = store.stat().st_size / 1e9
    print(f"{clips:,} clips, {size:.1f} GB: training starts after {taken:.1f} s, {memory:.0f} MB")
    config = load_config(arguments)
    split = Split.choose(dataset := run.read_data(config, None), config.data)
    batches = Batches(
        dataset,
        Clips(split.train),
        describe(config, dataset, split, None),
        Ranks(torch.device("cpu")),
    )
    loading = median(seconds(partial(batches.at, step)) for step in range(20))
    print(f"Loading and augmenting a batch of {config.train.batch_size}: {1000 * loading:.1f} ms")


@click.command(help=__doc__)
@click.option("--files", default=2000)
@click.option("--clips", default=NTU120_CLIPS)
def main(files: int, clips: int) -> None:
    with TemporaryDirectory() as folder:
        time_preparing(Path(folder), files)
        time_starting(Path(folder), clips)


if __name__ == "__main__":
    main()
