"""Times training on one and two CPU ranks, with shared and with per-rank norm statistics.

python -m benchmarks.scaling
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tabulate import tabulate

from benchmarks.baseline import SHAPES
from simba.ops.norm import BatchNorm

LAUNCH = Path(__file__).parents[1] / "launch"
PAPER_MODEL = [
    *("nw_ucla", "data.path=builtin:synthetic", "streams=joint", "score=false"),
    *("train.passes=1", "train.epochs=2", "train.max_steps=22", "checkpoint_seconds=3600"),
]


def clips_per_second(settings: str, ranks: int, *overrides: str) -> float:
    """Of the seven steps after the first epoch, with one thread for each rank."""
    with TemporaryDirectory() as out:
        subprocess.run(
            [
                *(sys.executable, "-m", "accelerate.commands.launch"),
                *("--config_file", LAUNCH / f"{settings}.yaml", "--num_processes", str(ranks)),
                *(LAUNCH / "train.py", *PAPER_MODEL, f"out={out}", *overrides),
            ],
            env=os.environ
            | {
                "OMP_NUM_THREADS": "1",
                "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            },
            check=True,
            capture_output=True,
        )
        last = Path(out, "joint", "metrics.jsonl").read_text().splitlines()[-1]
    return json.loads(last)["clips_per_second"]


def collectives(model: str) -> list[object]:
    """Counts what one step would send, on the CPU kernels."""
    network, sent = SHAPES[model].ours(), []
    for module in network.modules():
        if isinstance(module, BatchNorm):
            module.ranks = 2
    with patch("torch.distributed.all_reduce", lambda x: sent.append(x.mul_(2).nbytes)):
        logits = network(SHAPES[model].clips(2))
        forward = len(sent)
        logits.sum().backward()
    gradients = sum(parameter.nbytes for parameter in network.parameters())
    return [model, forward, len(sent) - forward, sum(sent) / 1e6, gradients / 1e6]


def main() -> None:
    headers = ["", "norms, forward", "norms, backward", "norms, MB", "gradients, MB"]
    print(tabulate(map(collectives, ("nw_ucla", "ntu")), headers, "github", floatfmt=".1f"))
    rates = {
        "1 rank": clips_per_second("ddp", 1),
        "2 ranks, DDP": clips_per_second("ddp", 2),
        "2 ranks, DDP, per-rank statistics": clips_per_second("ddp", 2, "train.sync_norms=false"),
        "2 ranks, ZeRO 1": clips_per_second("zero1", 2),
    }
    rows = [(name, rate, rate / rates["1 rank"]) for name, rate in rates.items()]
    print(tabulate(rows, ["", "clips/s", "ratio"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
