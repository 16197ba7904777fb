"""How often spoilt clips get a confident answer, and real ones none, in the runs of `recipe`.

python -m benchmarks.confidence runs/final
"""

import json
from pathlib import Path

import click
import numpy as np
from tabulate import tabulate

import simba

RANDOM = np.random.default_rng(0)
FAULTS = {
    "noise": lambda clip: RANDOM.random(clip.shape),
    "y flipped": lambda clip: clip * [1, -1, 1][: clip.shape[-1]],
    "last two axes swapped": lambda clip: clip[..., [0, 2, 1] if clip.shape[-1] == 3 else [1, 0]],
    "joints shuffled": lambda clip: clip[:, :, RANDOM.permutation(clip.shape[2])],
    "x flipped": lambda clip: clip * [-1, 1, 1][: clip.shape[-1]],
}
MOST_CLIPS = 200


@click.command(help=__doc__)
@click.argument("out", type=click.Path(path_type=Path))
def main(out: Path) -> None:
    rows = []
    for path in sorted(out.glob("*/results.json")):
        results, name = json.loads(path.read_text()), path.parent.name
        dataset = simba.read(out / f"data/{name.rpartition('_seed')[0]}.simba")
        tested = dataset.catalogue.splits["test"]
        clips = [dataset[n].keypoints for n in tested[:: -(-len(tested) // MOST_CLIPS)]]
        model, row = simba.load(path.parent), [len(results["unanswered"]) / results["clips"]]
        for spoil in FAULTS.values():
            scores = model.stream_scores(spoil(clip).astype(np.float32) for clip in clips)
            row.append((model.fuse(scores).max(1) > 0.5).mean())
        rows.append([name, *(100 * share for share in row), 100 * results["calibration_error"]])
    headers = ["%", "real, unanswered", *FAULTS, "calibration error"]
    print(tabulate(rows, headers, floatfmt=".1f"))


if __name__ == "__main__":
    main()
