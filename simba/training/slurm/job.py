"""The batch job: prepare the data, train the streams side by side, fuse them, or requeue."""

import hashlib
import logging
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from filelock import FileLock

from simba.card import MODEL_FILE
from simba.cli import Command
from simba.config import load_config
from simba.data.listing import list_files
from simba.data.sources import open_source, read_options
from simba.data.store import is_store, write_store
from simba.data.summary import summarise
from simba.errors import SimbaError, require
from simba.settings import Config, DataSettings
from simba.training.slurm.lanes import Lane, plan_lanes
from simba.training.slurm.node import Launch
from simba.training.stopping import STOP_FILE_VARIABLE

log = logging.getLogger("simba.slurm")

FIRST_PORT, PORTS = 20_000, 10_000  # Below the range that the kernel hands out.
POLL_SECONDS = 0.2


def _ask(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _prepared(data: DataSettings, out: Path) -> Path:
    """Prepares the sources once. The name follows them, so a stale copy is never used."""
    paths = [Path(source).expanduser() for source in data.sources()]
    if len(paths) == 1 and is_store(paths[0]):
        return paths[0]
    options = read_options(data.layout, data.persons, data.columns)
    files = [f for path in paths for f in (list_files(path) if path.is_dir() else [path])]
    stats = [(str(file), Path(str(file)).exists() and os.stat(str(file))) for file in files]
    versions = [(name, stat and (stat.st_size, stat.st_mtime_ns)) for name, stat in stats]
    store = (
        out / f"data-{hashlib.sha256(repr((options, versions)).encode()).hexdigest()[:12]}.simba"
    )
    with FileLock(out / ".data.lock"):
        if not store.exists():
            log.info("%s", summarise(write_store(open_source(data.sources(), options), store)))
    return store


def _srun(nodes: Sequence[str], *command: str) -> subprocess.Popen[bytes]:
    """Steps overlap and see all of a node's GPUs; each lane then picks its own."""
    count, cpus = len(nodes), os.environ.get("SLURM_CPUS_PER_TASK", "1")
    return subprocess.Popen([
        "srun", "--overlap", "--kill-on-bad-exit=1", "--export=ALL", f"--nodes={count}",
        f"--ntasks={count}", "--ntasks-per-node=1", f"--nodelist={','.join(nodes)}",
        f"--cpus-per-task={cpus}", sys.executable, "-m", *command,
    ])  # fmt: skip


def _all_succeed(steps: list[subprocess.Popen[bytes]]) -> bool:
    """Returns at the first failure; the job's end then stops the other steps."""
    while True:
        codes = [step.poll() for step in steps]
        if any(codes) or None not in codes:
            return not any(codes)
        time.sleep(POLL_SECONDS)


class Job:
    def __init__(self, config: Config, launch_folder: Path) -> None:
        env = os.environ
        if "SLURM_JOB_ID" not in env:
            raise SimbaError("This is a job script: submit it with sbatch.")
        if config.cluster.launcher == "deepspeed" and not find_spec("deepspeed"):
            require("deepspeed", extra="deepspeed")
        self.id, self.config, self.launch_folder = env["SLURM_JOB_ID"], config, launch_folder
        self.nodes = _ask("scontrol", "show", "hostnames", env["SLURM_JOB_NODELIST"]).split()
        gpus = int(env.get("SLURM_GPUS_ON_NODE", 0))
        slots = config.cluster.ranks_per_node or gpus or 1
        if 0 < gpus < slots:
            raise SimbaError(f"cluster.ranks_per_node is {slots}, but a node has {gpus} GPU(s).")
        # Planned for finished streams too, so that a requeued job computes as the first one did.
        self.lanes = plan_lanes(list(dict.fromkeys(config.streams)), self.nodes, slots)
        config.train.check_shareable(self.lanes[0].ranks)
        if idle := len(self.nodes) * slots - sum(lane.ranks for lane in self.lanes):
            log.warning("%d GPU(s) stay idle, because the streams cannot share them equally.", idle)
        threads = max(1, int(env.get("SLURM_CPUS_PER_TASK", 1)) // slots)
        env.setdefault("OMP_NUM_THREADS", str(threads))

    def _start(
        self, number: int, lane: Lane, scratch: Path, arguments: list[str]
    ) -> subprocess.Popen[bytes]:
        log.info("%s: %d rank(s) on %s", ", ".join(lane.streams), lane.ranks, ", ".join(lane.nodes))
        launch = Launch(
            lane=lane,
            launcher=self.config.cluster.launcher,
            launch_folder=self.launch_folder,
            scratch=scratch,
            address=_ask("sinfo", "-h", "-N", "-n", lane.nodes[0], "-o", "%o").split()[0],
            port=FIRST_PORT + (int(self.id) * 4 + number) % PORTS,
            arguments=(*arguments, f"streams={','.join(lane.streams)}", "score=false"),
        )
        return _srun(lane.nodes, "simba.training.slurm.node", launch.model_dump_json())

    def _pre_empted(self) -> bool:
        return re.search(r"PreemptTime=\d", _ask("scontrol", "show", "job", self.id)) is not None

    def run(self, arguments: Sequence[str]) -> None:
        out = Path(self.config.out).expanduser()
        out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=f".job-{self.id}-", dir=out.resolve()) as scratch:
            stop_file = Path(scratch) / "stop"
            os.environ[STOP_FILE_VARIABLE] = str(stop_file)
            # A launcher would die of USR1, so the ranks learn of it through a file.
            signal.signal(signal.SIGUSR1, lambda *_: stop_file.touch())
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            arguments = [*arguments, f"data.path={_prepared(self.config.data, out)}"]
            steps = [
                self._start(number, lane, Path(scratch), arguments)
                for number, lane in enumerate(self.lanes)
                if not all((out / stream / MODEL_FILE).exists() for stream in lane.streams)
            ]
            trained = _all_succeed(steps)
            stopped = trained and stop_file.exists()
            if (
                trained
                and not stopped
                and _all_succeed([_srun(self.nodes[:1], "simba", "train", *arguments)])
            ):
                return
            if not stopped and not self._pre_empted():
                raise SimbaError("A step failed; see above. Submitting again resumes the run.")
            for step in steps:
                step.wait()  # Every stream gets to write its checkpoint.
        log.info("Requeueing job %s.", self.id)
        _ask("scontrol", "requeue", self.id)


@click.command(cls=Command)
@click.argument("launch_folder", type=click.Path(path_type=Path, resolve_path=True))
@click.argument("arguments", nargs=-1)
def main(launch_folder: Path, arguments: tuple[str, ...]) -> None:
    Job(load_config(arguments), launch_folder).run(arguments)


if __name__ == "__main__":
    main()
