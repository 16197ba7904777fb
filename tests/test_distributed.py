"""Real launchers and real process groups, on CPU ranks."""

import json
import sys
from functools import cache
from importlib.util import find_spec
from itertools import product

import pytest
import torch

from simba.models.architecture import STREAMS
from simba.running.config import load_config
from simba.training.checkpoint import Checkpoint
from tests.support import (
    ON_CPU,
    TINY,
    assert_same_weights,
    cli,
    launcher,
    refusal,
    require,
    run,
    saved_step,
    weights,
)

SHORT = [
    *TINY,
    "streams=joint",
    "train.max_steps=5",
    "train.optimizer=sgd",
    "train.lr=0.05",
    "model.gate=true",
]
SHARP = ["train.sharpness_radius=1", "train.decayed=matrices"]
MANY_PIECES = ("sharp-pieces", "unequal")


def launch(name, out, *arguments, ranks=2, **variables):
    return run(*launcher(name, ranks), *SHORT, *arguments, f"out={out}", **ON_CPU | variables)


def test_two_ranks_compute_what_one_does(tmp_path):
    arguments = ["train.precision=fp64", "data.test=[test/*/0*,test/bow/10]"]
    cli("train", *SHORT, *arguments, f"out={tmp_path / 'one'}")
    printed = launch("ddp", tmp_path / "two", *arguments).stdout
    assert_same_weights(weights(tmp_path / "two"), weights(tmp_path / "one"), 1e-8)
    one, two = (
        json.loads((tmp_path / name / "results.json").read_text()) for name in ("one", "two")
    )
    assert two == one and two["clips"] == 61 and printed.count("fused") == 1


def test_the_triton_ops_share_their_statistics_too(tmp_path):
    require(find_spec("triton"), "Triton is not installed")
    script = tmp_path / "halves.py"
    script.write_text(
        """
import copy, torch
from benchmarks.agreement import relative_error, shift_operands, shift_results
from simba.ops.shifts import gpu, reference
from simba.training.ranks import Ranks
torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
norms, inputs, dy = shift_operands((3, 2, 2, 4), torch.float64, True)
alone = copy.deepcopy(norms)
norms["joint"].group = norms["channel"].group = torch.distributed.group.WORLD
half = lambda x: x.chunk(2, 3)[torch.distributed.get_rank()].contiguous()
for case in ("everything", "lift", "temporal"):
    alone.zero_grad()
    whole = shift_results(reference, case, alone, inputs, dy)
    norms.zero_grad()
    mine = shift_results(gpu.OPS, case, norms, list(map(half, inputs)), half(dy))
    for found, expected in zip(mine, whole, strict=True):
        if expected.ndim == 4:
            expected = half(expected)
        elif not any(found is buffer for buffer in norms.buffers()):
            torch.distributed.all_reduce(found)
        assert relative_error(found, expected) < 1e-9, case
print(all(Ranks(torch.device("cpu"), torch.distributed.group.WORLD).gather(True)))
"""
    )
    done = run(*launcher("ddp")[:-1], script, **ON_CPU, TRITON_INTERPRET="1", PYTHONPATH=".")
    assert done.stdout.count("True") == 2


def test_gloo_frees_no_tensor_after_an_exchange_has_returned(tmp_path):
    """If Python is ending by then, the process aborts."""
    script = f"""
import os, threading, time, weakref, torch
from torch.distributed import distributed_c10d as c10d
from simba.training.ranks import Ranks
child = os.fork()
c10d.init_process_group("gloo", "file://{tmp_path}/store", rank=int(not child), world_size=2)
ranks, gather = Ranks(torch.device("cpu"), c10d.group.WORLD), c10d.all_gather_single
freed_by, late = [], 0
def watched(results, mine, **options):
    weakref.finalize(mine, lambda: freed_by.append(threading.current_thread()))
    gather(results, mine, **options)
c10d.all_gather_single, seen = watched, 0
for _ in range(200):
    ranks.gather(None)
    seen += len(freed_by)
    freed_by.clear()
    time.sleep(0.002)
    late += any(thread is not threading.main_thread() for thread in freed_by)
assert seen and not late and not (child and os.wait()[1])
"""
    assert run(sys.executable, "-c", script).returncode == 0


FP64 = "train.precision=fp64"
ALL_STREAMS = f"streams={','.join(STREAMS)}"
VARIANTS = {
    "fp32": ["train.precision=fp32"],
    "bf16": ["train.precision=bf16"],
    "fp16": ["train.precision=fp16", "train.max_steps=10"],
    "sharp": SHARP,
    "sharp-fp16": [*SHARP, "train.precision=fp16", "train.max_steps=10"],
    "sharp-pieces": [*SHARP, "train.accumulate=4"],
    "unequal": ["train.piece_size=6"],
    "per-rank": ["train.sync_norms=false"],
    "shift-gcn": ["model.kind=shift_gcn", "train.max_steps=2"],
    "streams": [ALL_STREAMS, "train.max_steps=2"],
    "two streams": ["streams=joint,bone"],
}
# These are compared with one process, on two ranks and on four.
EXACT = {
    "four pieces": [FP64, "train.piece_size=4"],
    "two pieces": [FP64, *SHARP, "train.accumulate=2"],
    "three unequal pieces": [FP64, "train.piece_size=6"],
    "one piece": [FP64, *SHARP],
    "an odd batch": [FP64, "train.batch_size=7"],
    "three streams": [FP64, "streams=joint,bone,bone_motion", "train.accumulate=2"],
    "four streams": [FP64, ALL_STREAMS, "train.max_steps=2"],
    "plain ops": [FP64, "train.max_steps=3"],
    "graphs": [FP64, *SHARP, "train.accumulate=2", "train.max_steps=3"],
}
LAUNCHES = {
    ("ddp", 2): [*VARIANTS.keys() - {"two streams"}, *EXACT],
    ("ddp", 4): [*EXACT],
    ("zero0", 2): ["fp32", "bf16", "fp16", "sharp", "sharp-fp16", "sharp-pieces", "unequal"],
    ("zero1", 2): ["fp32", "bf16", "sharp", "sharp-pieces", "unequal", "streams"],
    ("zero1", 3): ["two streams"],
    ("zero2", 2): [*VARIANTS.keys() - {"per-rank", "streams", "two streams"}],
}


def arguments_of(variant, out):
    return [*SHORT, *(VARIANTS | EXACT)[variant], "score=false", f"out={out / variant}"]


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    """Starting the ranks takes longer than training, so one launch trains several variants."""

    @cache
    def folder_of(name, ranks):
        out = tmp_path_factory.mktemp(name)
        runs = {variant: arguments_of(variant, out) for variant in LAUNCHES[name, ranks]}
        script = "tests/several_runs.py"
        done = run(*launcher(name, ranks)[:-1], script, json.dumps(runs), **ON_CPU, PYTHONPATH=".")
        (out / "log").write_text(done.stderr)
        return out

    return lambda name, ranks=2: folder_of(name, ranks)


@pytest.fixture(scope="module")
def trained_by(launched):
    return lambda name, variant: weights(launched(name) / variant)


@pytest.mark.parametrize("variant", EXACT)
def test_one_two_and_four_ranks_agree(tmp_path, launched, variant):
    """The weights include the running statistics."""
    cli("train", *arguments_of(variant, tmp_path))
    streams = load_config(arguments_of(variant, tmp_path)).streams
    for ranks, stream in product((2, 4), streams):
        found, expected = (folder / variant for folder in (launched("ddp", ranks), tmp_path))
        assert_same_weights(weights(found, stream), weights(expected, stream), 1e-8)


def test_a_launch_says_where_each_stream_trains(launched):
    two, four = ((launched("ddp", ranks) / "log").read_text() for ranks in (2, 4))
    assert "joint and joint_motion on rank 0; bone and bone_motion on rank 1." in two
    assert "joint on ranks 0 to 1; bone on rank 2; bone_motion on rank 3." in four
    assert "3 rank(s) stay idle" in four
    own = (launched("ddp", 4) / "three streams/bone_motion/train.log").read_text()
    assert "Training on 1 x cpu" in own and "Finished" in own


@pytest.mark.parametrize(
    ("name", "ranks", "variant"),
    [
        *(("ddp", ranks, "four pieces") for ranks in (2, 4)),
        *((name, 2, v) for name in ("ddp", "zero0", "zero1", "zero2") for v in MANY_PIECES),
    ],
)
def test_with_pieces_enough_a_step_has_few_collectives(launched, name, ranks, variant):
    sent = json.loads((launched(name, ranks) / variant / "collectives.json").read_text())
    assert sent["for norms"] == 0 and 3 <= sent["in all"] <= 6


def test_ranks_that_share_a_piece_send_their_statistics(launched):
    sent = json.loads((launched("ddp") / "fp32/collectives.json").read_text())
    assert sent["for norms"] == 37 and sent["in all"] == 40


def test_deepspeed_spreads_the_streams_too(launched, trained_by):
    for stream in STREAMS:
        found, expected = (weights(launched(n) / "streams", stream) for n in ("zero1", "ddp"))
        assert_same_weights(found["head.weight"], expected["head.weight"], 1e-4)
    uneven = launched("zero1", 3)
    assert "joint on ranks 0 to 1; bone on rank 2." in (uneven / "log").read_text()
    assert_same_weights(weights(uneven / "two streams"), trained_by("ddp", "fp32"))


def test_a_stream_that_fails_stops_the_others_after_their_checkpoints(tmp_path):
    (tmp_path / "bone/train.log").mkdir(parents=True)
    arguments = ["streams=joint,bone", "train.max_steps=null", "train.epochs=9999"]
    done = run(*launcher("ddp"), *SHORT, *arguments, f"out={tmp_path}", **ON_CPU, check=False)
    assert done.returncode and "Error: [Errno 21] Is a directory" in done.stderr
    assert saved_step(tmp_path / "joint") > 0
    assert "Stopped joint" in (tmp_path / "joint/train.log").read_text()


def test_a_failure_of_one_rank_alone_ends_the_launch(tmp_path):
    """Its partner is left waiting in a collective."""
    (tmp_path / "joint/train.log").mkdir(parents=True)
    done = run(*launcher("ddp"), *SHORT, f"out={tmp_path}", **ON_CPU, check=False)
    assert done.returncode and "Error: [Errno 21] Is a directory" in done.stderr


def test_per_rank_statistics_are_a_choice(trained_by):
    shared, own = trained_by("ddp", "fp32"), trained_by("ddp", "per-rank")
    assert not torch.allclose(own["input_norm.running_var"], shared["input_norm.running_var"])


@pytest.mark.parametrize("variant", ["fp32", "bf16", "sharp", *MANY_PIECES])
@pytest.mark.parametrize("stage", [0, 1, 2])
def test_zero_computes_what_ddp_does(trained_by, stage, variant):
    assert_same_weights(trained_by(f"zero{stage}", variant), trained_by("ddp", variant))


@pytest.mark.parametrize("variant", ["fp16", "sharp-fp16"])
@pytest.mark.parametrize("stage", [0, 2])
def test_fp16_loss_scaling_under_deepspeed(trained_by, stage, variant):
    found, expected = (trained_by(name, variant) for name in (f"zero{stage}", "ddp"))
    assert_same_weights(found, expected)


@pytest.mark.parametrize("name", ["ddp", "zero2"])
def test_shift_gcn_takes_signs_after_the_ranks_agree(tmp_path, trained_by, name):
    cli("train", *SHORT, *VARIANTS["shift-gcn"], "score=false", f"out={tmp_path}")
    found, expected = trained_by(name, "shift-gcn"), weights(tmp_path)
    offsets = [key for key in expected if key.endswith("shift_out.offset")]
    assert_same_weights([found[k] for k in offsets], [expected[k] for k in offsets], 1e-6)


def test_a_checkpoint_moves_between_launchers_and_rank_counts(tmp_path):
    """Each leg takes one step, finds the stop file, and saves."""
    (tmp_path / "stop").touch()
    arguments = [
        "train.optimizer=adamw",
        "train.lr=1e-4",
        "train.accumulate=2",
        "train.max_steps=4",
        "score=false",
    ]
    cli("train", *SHORT, *arguments, f"out={tmp_path / 'calm'}")
    out = tmp_path / "moved"
    for step, (name, ranks) in enumerate([("zero2", 2), ("ddp", 1), ("deepspeed", 2)], 1):
        launch(name, out, *arguments, ranks=ranks, SIMBA_STOP_FILE=str(tmp_path / "stop"))
        tensors, progress = Checkpoint.find(out / "joint")
        assert progress.step == tensors["optimizer.step.head.weight"] == step
    cli("train", *SHORT, *arguments, f"out={out}")
    found, expected = (weights(folder)["head.weight"] for folder in (out, tmp_path / "calm"))
    assert_same_weights(found, expected, 2e-6)  # A step moves a weight by about 1e-5.


def test_processes_that_did_not_join_are_an_error(tmp_path, monkeypatch):
    done = run(
        "accelerate",
        "launch",
        "--cpu",
        "--num_processes=2",
        "launch/train.py",
        f"out={tmp_path}",
        check=False,
    )
    assert done.returncode and "several processes but started one" in done.stderr
    for variable in ("SLURM_STEP_NUM_TASKS", "WORLD_SIZE"):
        monkeypatch.setenv(variable, "2")
        assert f"{variable} is 2, but 1" in refusal("train", *SHORT, f"out={tmp_path}")


def test_unsupported_launcher_settings_are_not_ignored(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_DEEPSPEED_ZERO_STAGE", "3")
    assert "ZERO_STAGE=3" in refusal("train", *SHORT, f"out={tmp_path}")
