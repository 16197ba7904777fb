"""The shipped job scripts on a real SLURM cluster. Its GPUs are pretend, so ranks use the CPU."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pytest

from benchmarks.ntu_files import performance, sample_names
from simba.models.architecture import STREAMS
from simba.running.slurm import node
from simba.storage.reading import read_card
from tests.support import (
    ROOT,
    TINY,
    assert_same_weights,
    free_port,
    require,
    run,
    saved_step,
    weights,
)

RECIPE = [
    *TINY,
    "train.batch_size=8",
    "train.epochs=10",
    "train.decay_epochs=8",
    "train.warmup_epochs=1",
]
ACROSS_NODES = [
    "--gpus-per-node=1",
    ROOT / "slurm/ntu120.sh",
    *RECIPE,
    "streams=joint",
    "checkpoint_seconds=0.1",
]


def wait_for(condition, seconds=240, pause=0.4):
    """Asking SLURM more often would take a core from the job."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return result


class Cluster:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder

    def __call__(self, *command, **changes):
        inside = ["nsenter", "--net", "--mount", f"-t{self.process.pid}", f"--wd={self.folder}"]
        variables = {"SLURM_CONF": str(self.folder / "slurm.conf"), "SIMBA_PYTHON": sys.executable}
        return run(*inside, *command, **variables | changes, OMP_NUM_THREADS="1").stdout

    def submit(self, *arguments, out, **changes):
        data = f"data.path={self.folder / 'ntu'}"
        return self("sbatch", "--parsable", *arguments, data, f"out={out}", **changes).strip()

    def field(self, job, name):
        return re.search(rf"\b{name}=(\S+)", self("scontrol", "show", "job", job))[1]

    def finish(self, job, expected="COMPLETED"):
        """Waits for the job's end, and gives its log."""
        ended = {"COMPLETED", "FAILED", "CANCELLED", "PREEMPTED"}
        (state,) = wait_for(lambda: ended & {self.field(job, "JobState")})
        log = (self.folder / f"slurm-{job}.out").read_text()
        assert state == expected, log
        return log


@pytest.fixture(scope="module")
def cluster():
    tools = ["sbatch", "slurmctld", "slurmd", "munged", "ip", "unshare", "nsenter"]
    require(all(map(shutil.which, tools)), f"a SLURM cluster needs {', '.join(tools)}")
    require(os.geteuid() == 0, "a SLURM cluster needs root")
    with TemporaryDirectory() as name:  # Short, because it holds sockets.
        folder, random = Path(name), np.random.default_rng(0)
        (folder / "ntu").mkdir()
        for sample, label in islice(sample_names(3), 72):
            text = performance(2 * label, random, persons=1 + label // 2)
            (folder / f"ntu/{sample}.skeleton").write_text(text)
        command = ["unshare", "--net", "--mount", "bash", ROOT / "tests/slurm_cluster.sh", folder]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            wait_for((folder / "started").exists, 30)
            cluster = Cluster(process, folder)
            wait_for(lambda: cluster("sinfo", "-h", "-p", "main", "-o", "%D %t") == "2 idle\n", 60)
            yield cluster
            cluster("scancel", "--user=root")
        finally:
            for member in (*process.children(recursive=True), process):
                member.kill()
            process.wait()


def wait_for_training(out, past=0):
    wait_for(lambda: saved_step(out / "joint") > past, pause=0.1)  # The run must not end meanwhile.
    return saved_step(out / "joint")


@pytest.mark.parametrize("launcher", ["accelerate", "deepspeed"])
def test_one_sbatch_gives_four_streams_and_their_fusion(cluster, tmp_path, launcher):
    require(launcher == "accelerate" or find_spec("deepspeed"), "DeepSpeed is not installed")
    arguments = [
        "--gpus-per-node=2",
        ROOT / "slurm/ntu120.sh",
        *RECIPE,
        f"cluster.launcher={launcher}",
        *("train.epochs=30", "train.decay_epochs=25"),
    ]
    log = cluster.finish(cluster.submit(*arguments, out=tmp_path))
    results = json.loads((tmp_path / "results.json").read_text())
    assert tuple(results["streams"]) == STREAMS and results["clips"] == 18 and results["top1"] > 0.9
    assert "2 rank(s) on n1, 2 rank(s) on n2" in log and log.count("fused") == 1
    assert "bone_motion on rank 3" in log
    assert all("Epoch 30" in (tmp_path / stream / "train.log").read_text() for stream in STREAMS)
    assert len(list(tmp_path.glob("data-*.simba"))) == 1


@pytest.fixture(scope="module")
def undisturbed(cluster, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    assert "joint on ranks 0 to 1" in cluster.finish(cluster.submit(*ACROSS_NODES, out=out))
    return weights(out)


def test_a_signalled_and_a_pre_empted_job_requeue_and_lose_nothing(cluster, undisturbed, tmp_path):
    job = cluster.submit(*ACROSS_NODES, out=tmp_path)
    wait_for_training(tmp_path)
    cluster("scancel", "--batch", "--signal=USR1", job)  # What SLURM sends before the time limit.
    wait_for(lambda: cluster.field(job, "Restarts") == "1")
    wait_for_training(tmp_path, past=wait_for_training(tmp_path))
    cluster("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")
    log = cluster.finish(job)
    assert cluster.field(job, "Restarts") == "2" and log.count("Resuming joint") == 2, log
    assert log.count("Stopped joint") == 2, log
    assert_same_weights(weights(tmp_path), undisturbed)


def test_a_killed_rank_fails_the_job_and_the_other_launcher_resumes_it(
    cluster, undisturbed, tmp_path
):
    require(find_spec("deepspeed"), "DeepSpeed is not installed")
    job = cluster.submit(*ACROSS_NODES, out=tmp_path)
    wait_for_training(tmp_path)
    ours = (
        p
        for p in psutil.process_iter(["cmdline"])
        if f"out={tmp_path}" in (p.info["cmdline"] or ())
    )
    next(process for process in ours if process.environ().get("RANK") == "1").kill()
    wait_for(lambda: cluster.field(job, "JobState") == "FAILED", seconds=60)
    # Stage 0 rounds as DDP does. Over a whole run, fp32 would magnify any other's last bits.
    deepspeed = "cluster.launcher=deepspeed", "cluster.zero_stage=0"
    log = cluster.finish(cluster.submit(*ACROSS_NODES, *deepspeed, out=tmp_path))
    assert "Resuming joint" in log
    assert_same_weights(weights(tmp_path), undisturbed)


def test_mistakes_fail_before_any_training(cluster, tmp_path):
    job = cluster.submit(ROOT / "slurm/nw_ucla.sh", "cluster.ranks_per_node=5", out=tmp_path)
    log = cluster.finish(job, "FAILED")
    assert "4 GPU(s) for 5 rank(s)" in log and "Traceback" not in log
    assert cluster.field(job, "MinMemoryNode") == "32G"


@pytest.fixture
def checkout(tmp_path):
    """It has an environment of its own, and two renamed scripts: one asks for no GPUs itself."""
    (root := tmp_path / "my checkout").mkdir()
    (root / ".venv").symlink_to(sys.prefix)
    (root / "jobs").mkdir()
    script = (ROOT / "slurm/ntu60.sh").read_text()
    (root / "jobs/mine.sbatch").write_text(script)
    (root / "jobs/bare.sh").write_text(script.replace("#SBATCH --gpus-per-node=4\n", ""))
    return root


OUTSIDE_ANY_ENVIRONMENT = {"SIMBA_PYTHON": "", "PATH": os.defpath}
ONE_STEP = ["ntu60_xview", *RECIPE, "streams=joint", "train.max_steps=1", "score=false"]


@pytest.mark.parametrize(
    ("asking", "script", "ranks"),
    [
        ("--gpus-per-node=fake:1", "mine.sbatch", "1 rank(s) on n1,"),
        ("--gres=gpu:2", "mine.sbatch", "2 rank(s) on n1,"),
        ("--gres=gpu:fake:1", "bare.sh", "1 rank(s) on n1,"),
        ("--gpus=8", "mine.sbatch", "4 rank(s) on n1, 4 rank(s) on n2,"),
        ("--gpus-per-task=4", "mine.sbatch", "4 rank(s) on n1,"),
        ("--gpus-per-socket=4 --sockets-per-node=1", "mine.sbatch", "4 rank(s) on n1,"),
        ("--gpus=3 --nodes=2", "bare.sh", "2 rank(s) on n1, 1 rank(s) on n2,"),
    ],
)
def test_every_way_of_asking_for_gpus_trains(cluster, checkout, tmp_path, asking, script, ranks):
    arguments = [*asking.split(), checkout / "jobs" / script, *ONE_STEP]
    log = cluster.finish(cluster.submit(*arguments, out=tmp_path, **OUTSIDE_ANY_ENVIRONMENT))
    assert f"Starting {ranks}" in log and weights(tmp_path)["layers.0.lift.mask"].any()


def test_an_active_environment_wins_over_the_checkouts(cluster, checkout, tmp_path):
    (active := tmp_path / "active/bin").mkdir(parents=True)
    (active / "simba").write_text('#!/bin/sh\necho "The active one got $*"')
    (active / "simba").chmod(0o755)
    variables = OUTSIDE_ANY_ENVIRONMENT | {"PATH": f"{active}:{os.defpath}"}
    log = cluster.finish(cluster.submit(checkout / "jobs/mine.sbatch", out=tmp_path, **variables))
    assert "The active one got slurm ntu60_xsub" in log


def test_an_array_trains_a_seed_in_each_task(cluster, tmp_path):
    arguments = ["--array=3,7", "--gpus-per-node=1", ROOT / "slurm/ntu60.sh", *ONE_STEP]
    cluster.submit(*arguments, "seed=%a", out=tmp_path / "seed%a")
    wait_for(lambda: not cluster("squeue", "--noheader"))
    cards = (read_card(tmp_path / f"seed{seed}/joint/model.safetensors") for seed in (3, 7))
    assert [card.training["seed"] for card in cards] == [3, 7]


@pytest.mark.parametrize("launcher", ["accelerate", "deepspeed"])
def test_ranks_get_the_names_of_their_gpus(tmp_path, launcher):
    """The real launchers, with a script in Simba's place that prints what a rank would see."""
    require(launcher == "accelerate" or find_spec("deepspeed"), "DeepSpeed is not installed")
    (tmp_path / "simba.py").write_text("import os\nprint(os.environ['CUDA_VISIBLE_DEVICES'])")
    launch = node.Launch(
        ranks={"n1": 2}, launcher=launcher, scratch=tmp_path, address="127.0.0.1", port=free_port(),
        arguments=(),
    )  # fmt: skip
    names = "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6,MIG-c6d4f1ef-42e4-5de3-91c7-45d71c87eb3f"
    command = sys.executable, node.__file__, launch.model_dump_json()
    done = run(*command, cwd=tmp_path, SLURMD_NODENAME="n1", CUDA_VISIBLE_DEVICES=names)
    assert done.stdout.count(names) == 2
