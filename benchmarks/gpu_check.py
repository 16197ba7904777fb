"""Tests every GPU path against its reference, times it, and writes the results to a file.

python -m benchmarks.gpu_check --out gpu_check.json

It runs from the source tree and needs no network. `--rehearse` runs it on the CPU, at a tiny size.
"""

import json
import time
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import torch

from benchmarks import speed
from benchmarks.gpu_checks import CHECKS, NotHere, Setting
from simba.files import write_atomically

BUDGET_SECONDS = 390  # No check starts later, which keeps the whole under 8 minutes.


@click.command(help=__doc__)
@click.option("--out", default="gpu_check.json", type=click.Path(path_type=Path))
@click.option("--rehearse", is_flag=True)
@click.option("--only", multiple=True, type=click.Choice(CHECKS))
def main(out: Path, rehearse: bool, only: tuple[str, ...]) -> None:
    if not rehearse and not torch.cuda.is_available():
        raise click.ClickException("PyTorch sees no GPU. --rehearse runs the logic on the CPU.")
    device, started = "cpu" if rehearse else "cuda", time.monotonic()
    checks: dict[str, dict] = {}
    with TemporaryDirectory() as folder:
        for name in only or CHECKS:
            begun = time.monotonic()
            try:
                if begun - started > BUDGET_SECONDS:
                    raise NotHere(f"out of time; run it with --only {name}")
                torch.manual_seed(0)
                checks[name] = {
                    "status": "passed",
                    "result": CHECKS[name](Setting(device, Path(folder))),
                }
            except NotHere as reason:
                checks[name] = {"status": "skipped", "result": str(reason)}
            except Exception:  # The other checks still get their turn on a rare GPU.
                checks[name] = {"status": "failed", "result": traceback.format_exc()}
            checks[name]["seconds"] = round(time.monotonic() - begun, 1)
            print(name, *checks[name].values(), flush=True)
            write_atomically(
                out, json.dumps({"hardware": speed.hardware(device), "checks": checks}, indent=2)
            )
    if failed := [name for name, check in checks.items() if check["status"] == "failed"]:
        raise click.ClickException(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
