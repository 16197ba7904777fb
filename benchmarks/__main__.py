"""Times Simba and its peers in turn, and checks that they agree.

With no options it runs everything, which takes about an hour on two cores.
"""

from itertools import product

import click
import torch
from tabulate import tabulate

from benchmarks import command_line, features, scan_timing, speed
from benchmarks.contenders import CONTENDERS, SCORING_ONLY
from benchmarks.shapes import SHAPES

TASKS = ("train", "score", "scan", "commands", "whole-run", "features")
# One clip, the paper's batch and an awkward one. On a CPU the NTU baseline needs 0.9 GB a clip.
BATCHES = {"cpu": {"ntu": (1, 8, 11), "ntu_mix": (1, 10, 15)}, "cuda": {"ntu": (1, 64, 37)}}
USUAL_BATCHES = (1, 16, 37)
PEERS = {
    "cpu": ("baseline-bf16", "baseline-compiled", "simba", "simba-fp32", *SCORING_ONLY),
    "cuda": ("gpu-peer", "simba", "simba-fp32"),
}


def show(rows: list[dict]) -> None:
    print(f"\n{tabulate(rows, 'keys', 'github', disable_numparse=True)}", flush=True)


@click.command(help=__doc__)
@click.option("--task", "tasks", multiple=True, default=TASKS, type=click.Choice(TASKS))
@click.option(
    "--model",
    "models",
    multiple=True,
    default=["nw_ucla", "ntu", "ntu_mix", "small"],
    type=click.Choice(SHAPES),
)
@click.option("--batch", "batches", multiple=True, type=int)
@click.option(
    "--with", "names", multiple=True, type=click.Choice(CONTENDERS),
    help="Whom to time beside the fp32 baseline.",
)  # fmt: skip
@click.option("--rounds", default=5)
@click.option("--device", default="cuda" if torch.cuda.is_available() else "cpu")
def main(tasks, models, batches, names, rounds, device) -> None:
    print(speed.hardware(device))
    for model, task in product(models, (task for task in tasks if task in ("train", "score"))):
        for batch in batches or BATCHES[device].get(model, USUAL_BATCHES):
            contenders = ["baseline", *(names or PEERS[device])]
            show(speed.measure(model, task, batch, contenders, rounds, device))
    if "scan" in tasks:
        by_length = (
            scan_timing.measure(frames, 16, 1000, device) for frames in scan_timing.LENGTHS
        )
        show([row for rows in by_length for row in rows])
    if "commands" in tasks:
        show(command_line.scoring())
    if "whole-run" in tasks:
        usual = {model: BATCHES[device].get(model, USUAL_BATCHES)[1] for model in models}
        show([command_line.training(*case, device, rounds) for case in usual.items()])
    if "features" in tasks:
        show(features.measure())


if __name__ == "__main__":
    main()
