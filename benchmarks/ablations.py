"""The paper's ablations on NW-UCLA, as a table of means and standard deviations. It resumes.

python -m benchmarks.ablations [--seeds 3] [--epochs 75] [CONFIG] [key=value ...]

CONFIG gives the recipe and the widths; each variant sets its depth. By default it is
nw_ucla_small with a plainer step, which takes half the time, at the rate that ten layers need.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import mean, stdev

import click
from tabulate import tabulate

from benchmarks.commands import simba
from simba.files import write_atomically
from simba.models.architecture import STREAMS
from simba.running.config import load_config

DEFAULT_CONFIG = (
    *("nw_ucla_small", "train.lr=0.025", "train.sharpness_radius=0"),
    *("train.weight_decay=0.1", "train.decayed=all"),
)
SHIFT_GCN_WIDTH = 64 / 216  # Of Simba's, as in the paper.
FUSIONS = {"joint": STREAMS[:1], "joint and bone": STREAMS[:2], "four streams": STREAMS}


def variants(channels: int) -> dict[str, list[str]]:
    width = f"model.channels={max(4, round(channels * SHIFT_GCN_WIDTH))}"
    u_nets = {
        f"U-ShiftGCN, {depth} layers": ["model.mamba=false", f"model.layers={depth}"]
        for depth in (6, 10, 12)
    }
    alone = {"Shift-GCN": ["model.kind=shift_gcn", "model.layers=10", width], **u_nets}
    return {name: [*settings, "streams=joint"] for name, settings in alone.items()} | {
        "Simba": ["model.layers=10"]
    }


def _spread(results: list[dict], key: str) -> str:
    values = [100 * result[key] for result in results]
    return f"{mean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


@click.command(help=__doc__)
@click.argument("arguments", nargs=-1)
@click.option("--seeds", default=3, type=click.IntRange(1))
@click.option("--epochs", default=75, help="The budget of each stream.")
@click.option("--jobs", default=1, help="How many runs share the machine.")
@click.option("--out", default="runs/ablations", type=click.Path(path_type=Path))
def main(arguments: tuple[str, ...], seeds: int, epochs: int, jobs: int, out: Path) -> None:
    if not arguments or "=" in arguments[0]:
        arguments = (*DEFAULT_CONFIG, *arguments)
    config = load_config(arguments)
    settings, threads = variants(config.model.channels), max(1, (os.cpu_count() or 1) // jobs)

    def measure(name: str, seed: int) -> dict[str, dict]:
        run = out / name.lower().replace(",", "").replace(" ", "-") / f"seed{seed}"
        simba(
            "train", *arguments, *settings[name], f"train.epochs={epochs}", f"seed={seed}",
            f"out={run}", OMP_NUM_THREADS=str(threads),
        )  # fmt: skip
        if name != "Simba":
            return {f"{name}, joint": json.loads((run / "results.json").read_text())}
        evaluate = "evaluate", run, *config.data.sources(), "--json", "--streams"
        return {
            f"{name}, {fusion}": json.loads(simba(*evaluate, ",".join(streams)))
            for fusion, streams in FUSIONS.items()
        }

    table: dict[str, list[dict]] = {}
    with ThreadPoolExecutor(jobs) as pool:
        # The longest runs start first, so that no core is left with one at the end.
        for rows in pool.map(lambda job: measure(*job), product(reversed(settings), range(seeds))):
            for name, result in rows.items():
                table.setdefault(name, []).append(result)
    rows = [(name, _spread(r, "top1"), _spread(r, "top1_unseen")) for name, r in table.items()]
    text = tabulate(rows, ["Model", "Top-1, %", "On unseen clips, %"], "github")
    write_atomically(out / "table.md", f"{text}\n")
    print(text)


if __name__ == "__main__":
    main()
