"""How often spoilt clips get a confident answer, and real ones none, in the runs of `recipe`.

python -m benchmarks.confidence runs/final
"""

from collections import defaultdict
from pathlib import Path

import click
import numpy as np
from tabulate import tabulate

import simba
from simba.data.clips import at_most
from simba.scoring.metrics import NO_ANSWER, answers, calibration_error

RANDOM = np.random.default_rng(0)
FAULTS = {
    "noise": lambda clip: RANDOM.random(clip.shape),
    "y flipped": lambda clip: clip * [1, -1, 1][: clip.shape[-1]],
    "last two axes swapped": lambda clip: clip[..., [0, 2, 1] if clip.shape[-1] == 3 else [1, 0]],
    "joints shuffled": lambda clip: clip[:, :, RANDOM.permutation(clip.shape[2])],
    "x flipped": lambda clip: clip * [-1, 1, 1][: clip.shape[-1]],
}
MOST_CLIPS = 200


def _confidences(model, dataset) -> list[np.ndarray]:
    """Which test clips are right, their confidences (0 for no answer), and each fault's."""
    tested = dataset.catalogue.splits["test"]
    clips = [dataset[n].keypoints for n in tested]
    real, some = model.fuse(model.stream_scores(clips)), at_most(MOST_CLIPS, clips)
    spoilt = (
        model.fuse(model.stream_scores(spoil(clip).astype(np.float32) for clip in some)).max(1)
        for spoil in FAULTS.values()
    )
    found = answers(real)
    return [found == dataset.catalogue.labels[tested], real.max(1) * (found != NO_ANSWER), *spoilt]


@click.command(help=__doc__)
@click.argument("out", type=click.Path(path_type=Path))
def main(out: Path) -> None:
    of_each_set = defaultdict(list)
    for path in sorted(out.glob("*/results.json")):
        name, _, seed = path.parent.name.rpartition("_seed")
        dataset = simba.read(out / f"data/{name}.simba")
        of_each_set[name[:-1], seed].append(_confidences(simba.load(path.parent), dataset))
    rows = defaultdict(list)
    for (name, _), folds in of_each_set.items():
        # A fold of fifty clips would show mostly noise, so the folds are pooled.
        right, real, *spoilt = map(np.concatenate, zip(*folds, strict=True))
        confident = [(own > 0.5).mean() for own in spoilt]
        rows[name].append([(real == 0).mean(), *confident, calibration_error(real, right)])
    headers = ["%", "real, unanswered", *FAULTS, "calibration error"]
    means = [[name, *100 * np.mean(seeds, 0)] for name, seeds in rows.items()]
    print(tabulate(means, headers, floatfmt=".1f"))


if __name__ == "__main__":
    main()
