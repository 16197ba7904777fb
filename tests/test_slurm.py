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
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.ntu_files import performance, sample_names
from simba.models.architecture import STREAMS
from simba.training.slurm.lanes import plan_lanes
from tests.support import ROOT, TINY, assert_same_weights, require, run, saved_step, weights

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


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


class Cluster:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder

    def __call__(self, *command):
        inside = ["nsenter", "--net", "--mount", f"-t{self.process.pid}", f"--wd={self.folder}"]
        variables = {"SLURM_CONF": str(self.folder / "slurm.conf"), "SIMBA_PYTHON": sys.executable}
        return run(*inside, *command, **variables, OMP_NUM_THREADS="1").stdout

    def submit(self, *arguments, out):
        data = f"data.path={self.folder / 'ntu'}"
        return self("sbatch", "--parsable", *arguments, data, f"out={out}").strip()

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
    wait_for(lambda: saved_step(out / "joint") > past)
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
    assert "bone_motion: 1 rank(s) on n2" in log and log.count("fused") == 1
    assert len(list(tmp_path.glob("data-*.simba"))) == 1


@pytest.fixture(scope="module")
def undisturbed(cluster, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    assert "joint: 2 rank(s) on n1, n2" in cluster.finish(cluster.submit(*ACROSS_NODES, out=out))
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


@pytest.mark.parametrize(("script", "config"), [("ntu60", "ntu60_xview"), ("nw_ucla", "nw_ucla")])
def test_mistakes_fail_before_any_training(cluster, tmp_path, script, config):
    arguments = [ROOT / f"slurm/{script}.sh", config, "streams=joint", "train.batch_size=6"]
    log = cluster.finish(cluster.submit(*arguments, out=tmp_path), "FAILED")
    assert "which 4 rank(s)" in log and "Traceback" not in log


@given(streams=st.integers(1, 4), nodes=st.integers(1, 17), gpus=st.integers(1, 8))
def test_lanes_cover_each_stream_once_and_share_no_gpu(streams, nodes, gpus):
    lanes = plan_lanes(STREAMS[:streams], [f"n{n}" for n in range(nodes)], gpus)
    assert sorted(s for lane in lanes for s in lane.streams) == sorted(STREAMS[:streams])
    used = [(node, slot) for lane in lanes for node in lane.nodes for slot in lane.slots]
    assert len(set(used)) == len(used) and all(slot < gpus for _, slot in used)
    assert len(lanes) == min(streams, nodes * gpus) and {lane.ranks for lane in lanes} != {0}
    assert len({lane.ranks for lane in lanes}) == 1
