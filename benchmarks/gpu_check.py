"""Tests every GPU path against its reference, times it, and writes the results to a file.

python -m benchmarks.gpu_check --out gpu_check.json

It needs no network; `benchmarks.pack` prepares it for a machine without one. A check that could
not run has failed. `--rehearse` runs it on the CPU, at a tiny size.
"""

import json
import os
import sys
import time
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import psutil
import torch

from benchmarks import speed
from benchmarks.gpu_checks import CHECKS, run_check
from benchmarks.gpu_checks.setting import ROOT
from simba.files import write_atomically
from simba.process import run_as_the_program


def _run_logged(name: str, device: str, folder: Path) -> None:
    with (folder / f"{name}.log").open("a") as log:
        for stream in (sys.__stdout__, sys.__stderr__):
            os.dup2(log.fileno(), stream.fileno())
    os.chdir(ROOT)
    run_check(name, device, folder)


def run_apart(name: str, device: str, folder: Path, deadline: float) -> dict:
    """A fault on a GPU spoils its process, and a hang must not use up a rare machine's time."""
    if deadline <= 0:
        return {"status": "failed", "result": f"There was no time left. Run it with --only {name}."}
    (log := folder / f"{name}.log").write_text("")
    context = get_context("forkserver")
    context.set_forkserver_preload(["torch"])  # It takes seconds to import.
    process = context.Process(target=_run_logged, args=(name, device, folder))
    process.start()
    process.join(deadline)
    failure = process.exitcode and f"It ended with the status {process.exitcode}."
    if process.is_alive():
        failure, late = f"It missed its deadline of {deadline:.0f} s.", psutil.Process(process.pid)
        for member in (*late.children(recursive=True), late):
            with suppress(psutil.NoSuchProcess):
                member.kill()
    if failure:
        return {"status": "failed", "result": f"{failure}\n{log.read_text()[-6000:]}"}
    return {"status": "passed", "result": json.loads((folder / f"{name}.json").read_text())}


@click.command(help=__doc__)
@click.option("--out", default="gpu_check.json", type=click.Path(path_type=Path))
@click.option("--rehearse", is_flag=True)
@click.option("--only", multiple=True, type=click.Choice(CHECKS))
@click.option("--leave-out", multiple=True, type=click.Choice(CHECKS), help="The results say so.")
@click.option("--deadline", default=240.0, show_default=True, help="Seconds for each check.")
@click.option("--minutes", default=30.0, show_default=True, help="For all of them.")
def main(out, rehearse, only, leave_out, deadline, minutes) -> None:
    if not rehearse and not torch.cuda.is_available():
        raise click.ClickException("PyTorch sees no GPU. --rehearse runs the logic on the CPU.")
    device, end = "cpu" if rehearse else "cuda", time.monotonic() + 60 * minutes
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
    if rehearse:
        os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")
    names, checks = only or [name for name in CHECKS if name not in leave_out], {}
    results = {
        "hardware": speed.hardware(device),
        "left out": [name for name in CHECKS if name not in names],
        "checks": checks,
    }
    with TemporaryDirectory() as folder:
        for name in names:
            begun = time.monotonic()
            checks[name] = run_apart(name, device, Path(folder), min(deadline, end - begun))
            checks[name]["seconds"] = round(time.monotonic() - begun, 1)
            print(name, *checks[name].values(), flush=True)
            write_atomically(out, json.dumps(results, indent=2))
    if failed := [name for name, check in checks.items() if check["status"] == "failed"]:
        raise click.ClickException(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    run_as_the_program(main)
