"""The batch job: prepare the data, start one launch on all its nodes, and requeue if stopped."""

import hashlib
import logging
import os
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from simba.data.folders_and_zips import list_files
from simba.data.opening import find_clips, read_options
from simba.data.store import is_store, write_store
from simba.data.summary import summarise
from simba.errors import SimbaError, require
from simba.running.config import load_config, names_a_config
from simba.running.series import runs_of
from simba.running.slurm.node import Launch
from simba.settings import Config, DataSettings
from simba.storage.card import MODEL_FILE
from simba.training.stopping import STOP_FILE_VARIABLE

log = logging.getLogger("simba.slurm")

FIRST_PORT, PORTS = 20_000, 10_000  # Below the range that the kernel hands out.


def _ask(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _prepared(data: DataSettings, out: Path) -> Path:
    """Prepares the sources once. The name follows them, so a stale copy is never used."""
    paths = [Path(source).expanduser() for source in data.sources()]
    if len(paths) == 1 and is_store(paths[0]):
        return paths[0]
    options = read_options(**data.reading())
    files = [f for path in paths for f in (list_files(path) if path.is_dir() else [path])]
    files += [options.labels] if options.labels else []
    stats = [(str(file), Path(str(file)).exists() and os.stat(str(file))) for file in files]
    versions = [(name, stat and (stat.st_size, stat.st_mtime_ns)) for name, stat in stats]
    store = (
        out / f"data-{hashlib.sha256(repr((options, versions)).encode()).hexdigest()[:12]}.simba"
    )
    with FileLock(out / ".data.lock"):
        if not store.exists():
            log.info("%s", summarise(write_store(find_clips(data.sources(), options), store)))
    return store


def _job_id() -> str:
    """An array's last task has the array's own number, which would name all of its tasks."""
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        return "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format_map(os.environ)
    return os.environ["SLURM_JOB_ID"]


def _on_each_node(*command: str) -> list[str]:
    nodes, cpus = os.environ["SLURM_JOB_NUM_NODES"], os.environ.get("SLURM_CPUS_PER_TASK", "1")
    return [
        *("srun", "--kill-on-bad-exit=1", "--export=ALL", f"--nodes={nodes}", f"--ntasks={nodes}"),
        *("--ntasks-per-node=1", f"--cpus-per-task={cpus}", *command),
    ]


def _ranks_by_node(config: Config) -> dict[str, int]:
    """Nodes may have different numbers of GPUs, so each is asked."""
    # A step that asks for no GPUs gets all of the job's. These would repeat an overridden request.
    for variable in list(os.environ):
        if re.fullmatch(r"SLURM_(GRES|GPUS|GPUS_PER_\w+)", variable):
            del os.environ[variable]
    report = _ask(*_on_each_node("sh", "-c", 'echo "node $SLURMD_NODENAME $SLURM_GPUS_ON_NODE"'))
    found = sorted(re.findall(r"^node (\S+) (\d*)$", report, re.MULTILINE))
    gpus = {node: int(count or 0) for node, count in found}
    wanted = config.cluster.ranks_per_node
    if os.environ.get("SLURM_GPUS_ON_NODE") or any(gpus.values()):
        node = min(gpus, key=gpus.__getitem__)
        if gpus[node] < (wanted or 1):
            raise SimbaError(
                f"{node} gives this job {gpus[node]} GPU(s) for {wanted or 1} rank(s). Ask for "
                "them with --gpus-per-node, or lower cluster.ranks_per_node."
            )
    return {node: wanted or count or 1 for node, count in gpus.items()}


def _pre_empted() -> bool:
    return re.search(r"PreemptTime=\d", _ask("scontrol", "show", "job", _job_id())) is not None


def _launch(config: Config, arguments: list[str], scratch: Path) -> Launch:
    ranks = _ranks_by_node(config)
    log.info(
        "Starting %s, with %s.",
        ", ".join(f"{count} rank(s) on {node}" for node, count in ranks.items()), sys.executable,
    )  # fmt: skip
    return Launch(
        ranks=ranks,
        launcher=config.cluster.launcher,
        scratch=scratch,
        address=_ask("sinfo", "-h", "-N", "-n", next(iter(ranks)), "-o", "%o").split()[0],
        port=FIRST_PORT + int(os.environ["SLURM_JOB_ID"]) % PORTS,
        # The prepared data has the labels already.
        arguments=(
            *arguments,
            f"data.path={_prepared(config.data, scratch.parent)}",
            "data.labels=null",
        ),
    )


def run_job(default_config: str, given: Sequence[str]) -> None:
    env = os.environ
    if "SLURM_JOB_ID" not in env:
        raise SimbaError("This is a job script: submit it with sbatch.")
    arguments = [*([] if names_a_config(given) else [default_config]), *given]
    if task := env.get("SLURM_ARRAY_TASK_ID"):
        arguments = [argument.replace("%a", task) for argument in arguments]
    config = load_config(arguments)
    if config.cluster.launcher == "deepspeed" and not find_spec("deepspeed"):
        require("deepspeed", extra="deepspeed")
    out = Path(config.out).expanduser()
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".job-{_job_id()}-", dir=out.resolve()) as scratch:
        stop_file = Path(scratch) / "stop"
        env[STOP_FILE_VARIABLE] = str(stop_file)
        # A launcher would die of USR1, so the ranks learn of it through a file.
        signal.signal(signal.SIGUSR1, lambda *_: stop_file.touch())
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        launch = _launch(config, arguments, Path(scratch)).model_dump_json()
        step = _on_each_node(sys.executable, "-m", "simba.running.slurm.node", launch)
        failed = subprocess.Popen(step).wait()
        if failed and not _pre_empted():
            raise SimbaError("Training failed; see above. Submitting again resumes the run.")
        folders = (out / run / stream for run in runs_of(config) for stream in config.streams)
        if not failed and all((folder / MODEL_FILE).exists() for folder in folders):
            return
    log.info("Requeueing job %s.", _job_id())
    _ask("scontrol", "requeue", _job_id())
