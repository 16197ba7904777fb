"""No command replaces a file that Simba did not write, or leaves half of one behind."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from simba.data.synthetic import animate
from simba.files import atomic_path, write_atomically
from tests.support import QUICK, cli, refusal, run


@pytest.fixture
def clip(tmp_path):
    np.save(tmp_path / "clip.npy", animate("kick", np.random.default_rng(0)))
    return tmp_path / "clip.npy"


@pytest.mark.parametrize("mode", [[], ["--timeline", "--threshold", 0.05]])
def test_scores_replace_only_scores_as_we_wrote_them(trained, clip, tmp_path, mode):
    command = "predict", trained, clip, *mode, "--out", (out := tmp_path / "labels.csv")
    cli(*command)
    cli(*command)
    header, row, *_ = out.read_text().splitlines()
    cells, place = row.split(","), header.split(",").index("prediction")
    cells[place] = "bow" if cells[place] != "bow" else "kick"
    for text in (
        f"{header}\n{','.join(cells)}\n",
        "clip,label\na,wave\n",
        "clip,prediction,confidence\na,b,1\n",
    ):
        out.write_text(text)
        assert "Simba did not write it" in refusal(*command)
        assert out.read_text() == text


@pytest.mark.parametrize(
    ("command", "name"),
    [("onnx", "model.onnx"), ("trt", "model.engine"), ("trt", "model.engine.json")],
)
def test_exports_spare_other_files(trained, tmp_path, command, name):
    (tmp_path / name).write_text("{}")
    out = tmp_path / name.removesuffix(".json")
    assert "Simba did not write it" in refusal("export", command, trained, "--out", out)
    assert (tmp_path / name).read_text() == "{}"


@pytest.mark.parametrize(
    "name", ["config.yaml", "results.json", "report.html", "joint/metrics.jsonl"]
)
def test_training_spares_other_files_even_in_its_own_folder(tmp_path, name):
    cli("train", *QUICK, f"out={tmp_path}")
    (tmp_path / name).write_text("mine")
    assert "would overwrite" in refusal("train", *QUICK, f"out={tmp_path}")


def test_a_pipe_is_written_to_and_a_link_is_followed(trained, clip, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_text)
        cli("predict", trained, clip, "--out", pipe)
    (link := tmp_path / "link.csv").symlink_to("target.csv")
    cli("predict", trained, clip, "--out", link)
    assert pipe.is_fifo() and link.is_symlink()
    assert (tmp_path / "target.csv").read_text() == received.result()


WRITER = """
import sys, time, pathlib, simba.files, simba.process
with simba.process.unwinding_on_sigterm(), simba.files.atomic_path(pathlib.Path(sys.argv[1])):
    print(flush=True)
    time.sleep(60)
"""


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_what_a_killed_command_left_is_cleared_away(tmp_path, how):
    command = [sys.executable, "-c", WRITER, tmp_path / "a"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        write_atomically(tmp_path / "b", "While it lives, its files stay.")
        assert len(os.listdir(tmp_path)) == 2
        writer.send_signal(how)
    assert len(os.listdir(tmp_path)) == (1 if how == signal.SIGTERM else 2)
    with atomic_path(tmp_path / "b"):
        pass
    assert os.listdir(tmp_path) == ["b"]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("None", 0),
        ("sys.exit(3)", 3),
        ("sys.exit('No.')", 1),
        ("1 / 0", 1),
        ("full.write('x')", 120),
    ],
)
def test_a_quick_end_keeps_the_status_and_all_that_was_written(tmp_path, ending, status):
    script = f"""
import atexit, sys, threading
from simba.process import run_as_the_program
left_open, full = open("log", "w"), open("/dev/full", "w")
def command():
    atexit.register(left_open.write, "handler")
    threading.Timer(0.1, left_open.write, ["thread, "]).start()
    print("printed", end="")
    {ending}
run_as_the_program(command)
"""
    done = run(sys.executable, "-c", script, cwd=tmp_path, check=False, PYTHONUNBUFFERED="")
    assert (done.returncode, done.stdout) == (status, "printed")
    assert (tmp_path / "log").read_text() == "thread, handler"
