"""A small model's streams train at once, each in a process of its own."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from simba.running.processes import FEWEST_STEPS
from tests.support import TINY, assert_same_weights, environment, require, run, saved_step, weights

STREAMS, STEPS = ("joint", "bone"), 2 * FEWEST_STEPS
TRAIN = [
    *(sys.executable, "-m", "simba", "train", *TINY, "model.layers=1", "streams=joint,bone"),
    *("train.epochs=30", f"train.max_steps={STEPS}", "score=false"),
]


@pytest.fixture(autouse=True)
def two_cores():
    require(os.cpu_count() > 1, "there is only one core")


def interrupted(out, interrupt):
    """Once both streams have advanced. Gives the exit status and the log."""
    start = {stream: max(saved_step(out / stream), 0) for stream in STREAMS}
    command, env = [*TRAIN, f"out={out}", "checkpoint_seconds=0"], environment(OMP_NUM_THREADS="2")
    with psutil.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        while not all(saved_step(out / stream) > step for stream, step in start.items()):
            assert process.poll() is None
            time.sleep(0.1)
        workers = [child for child in process.children() if "LokyProcess" in str(child.cmdline())]
        assert len(workers) == 2
        interrupt(process, workers[0])
        log = process.communicate(timeout=60)[1]  # It waits for the workers, which share the pipe.
    assert all(0 < saved_step(out / stream) < STEPS for stream in STREAMS)
    return process.returncode, log


def test_workers_stop_together_and_resume_to_one_threads_weights(tmp_path):
    out = tmp_path / "apart"
    assert interrupted(out, lambda parent, _: parent.kill())[0] == -signal.SIGKILL
    status, log = interrupted(out, lambda parent, _: parent.terminate())
    assert status == 128 + signal.SIGTERM and "Stopped joint" in log and "Stopped bone" in log
    status, log = interrupted(out, lambda _, worker: worker.kill())
    assert status == 1 and "process was killed" in log and "Traceback" not in log
    log = run(*TRAIN, f"out={out}", OMP_NUM_THREADS="2").stderr
    assert "Resuming bone" in log and "leaked" not in log
    run(*TRAIN, f"out={tmp_path / 'in_turn'}", OMP_NUM_THREADS="1")
    for stream in STREAMS:
        assert_same_weights(weights(out, stream), weights(tmp_path / "in_turn", stream))


def test_a_workers_error_is_one_message(tmp_path):
    done = run(*TRAIN, "train.lr=1e30", f"out={tmp_path}", check=False, OMP_NUM_THREADS="2")
    assert done.returncode == 1 and "stopped being finite" in done.stderr
    assert "Traceback" not in done.stderr
