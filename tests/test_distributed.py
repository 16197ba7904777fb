"""Real launchers and real process groups, on CPU ranks."""

import json
import socket
from functools import cache
from importlib.util import find_spec

import pytest
import torch

from simba.training.checkpoint import Checkpoint
from tests.support import (
    TINY,
    assert_same_weights,
    cli,
    refusal,
    require,
    run,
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
ON_CPU = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}


def launcher(name, ranks=2):
    require(name == "ddp" or find_spec("deepspeed"), "DeepSpeed is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    if name == "deepspeed":
        return [
            "deepspeed",
            f"--num_accelerators={ranks}",
            f"--master_port={port}",
            "launch/train.py",
        ]
    settings = [f"--config_file=launch/{name}.yaml", f"--num_processes={ranks}"]
    return ["accelerate", "launch", *settings, f"--main_process_port={port}", "launch/train.py"]


def launch(name, out, *arguments, ranks=2, **variables):
    return run(*launcher(name, ranks), *SHORT, *arguments, f"out={out}", **ON_CPU | variables)


def test_two_ranks_compute_what_one_does(tmp_path):
    arguments = ["train.precision=fp64", "train.accumulate=2", "data.test=[test/*/0*,test/bow/10]"]
    cli("train", *SHORT, *arguments, f"out={tmp_path / 'one'}")
    printed = launch("ddp", tmp_path / "two", *arguments).stdout
    assert_same_weights(weights(tmp_path / "two"), weights(tmp_path / "one"), 1e-8)
    one, two = (
        json.loads((tmp_path / name / "results.json").read_text()) for name in ("one", "two")
    )
    assert two == one and two["clips"] == 61 and printed.count("fused") == 1


def test_the_plain_ops_share_their_statistics_too(tmp_path):
    """A GPU without Triton uses the plain ops, so they get the same check."""
    script = tmp_path / "plain.py"
    script.write_text(
        "from simba.cli import train\nfrom simba.ops.dispatch import use_kernels\n"
        "with use_kernels(False): train()"
    )
    arguments = [*SHORT, "train.precision=fp64", "score=false"]
    cli("train", *arguments, f"out={tmp_path / 'one'}")
    run(*launcher("ddp")[:-1], script, *arguments, f"out={tmp_path / 'two'}", **ON_CPU)
    assert_same_weights(weights(tmp_path / "two"), weights(tmp_path / "one"), 1e-8)


def test_the_triton_ops_share_their_statistics_too(tmp_path):
    require(find_spec("triton"), "Triton is not installed")
    script = tmp_path / "halves.py"
    script.write_text(
        """
import copy, torch
from benchmarks.agreement import relative_error, shift_operands, shift_results
from simba.ops.shifts import gpu, reference
torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
norms, inputs, dy = shift_operands((3, 2, 2, 4), torch.float64, True)
whole = shift_results(reference, "everything", copy.deepcopy(norms), inputs, dy)
norms["joint"].group = norms["channel"].group = torch.distributed.group.WORLD
half = lambda x: x.chunk(2, 3)[torch.distributed.get_rank()].contiguous()
mine = shift_results(gpu, "everything", norms, list(map(half, inputs)), half(dy))
expected = [*map(half, whole[:4]), *(x / 2 for x in whole[4:8]), *whole[8:]]
print(max(relative_error(*pair) for pair in zip(mine, expected, strict=True)) < 1e-9)
"""
    )
    done = run(*launcher("ddp")[:-1], script, **ON_CPU, TRITON_INTERPRET="1", PYTHONPATH=".")
    assert done.stdout.count("True") == 2


VARIANTS = {
    "fp32": ["train.precision=fp32"],
    "bf16": ["train.precision=bf16"],
    "fp16": ["train.precision=fp16", "train.max_steps=10"],
    "sharp": SHARP,
    "sharp-fp16": [*SHARP, "train.precision=fp16", "train.max_steps=10"],
    "sharp-fp64": [*SHARP, "train.precision=fp64", "train.accumulate=2"],
    "sharp-pieces": [*SHARP, "train.accumulate=2"],
    "per-rank": ["train.sync_norms=false"],
    "shift-gcn": ["model.kind=shift_gcn", "train.max_steps=2"],
}
LAUNCHES = {
    "ddp": list(VARIANTS),
    "zero0": ["fp32", "bf16", "fp16", "sharp", "sharp-fp16"],
    "zero1": ["fp32", "bf16", "sharp", "sharp-pieces"],
    "zero2": ["fp32", "bf16", "fp16", "sharp", "sharp-fp16", "shift-gcn"],
}


@pytest.fixture(scope="module")
def trained_by(tmp_path_factory):
    """Starting the ranks takes longer than training, so one launch trains several variants."""

    @cache
    def launched(name):
        out = tmp_path_factory.mktemp(name)
        runs = [[*SHORT, *VARIANTS[v], "score=false", f"out={out / v}"] for v in LAUNCHES[name]]
        (out / "several.py").write_text(
            "from simba.config import load_config\nfrom simba.training import ranks, run\n"
            f"group = ranks.Ranks()\nfor given in {runs!r}: run.train(load_config(given), group)\n"
            "group.close()"
        )
        run(*launcher(name)[:-1], out / "several.py", **ON_CPU)
        return out

    return lambda name, variant: weights(launched(name) / variant)


def test_per_rank_statistics_are_a_choice(trained_by):
    shared, own = trained_by("ddp", "fp32"), trained_by("ddp", "per-rank")
    assert not torch.allclose(own["input_norm.running_mean"], shared["input_norm.running_mean"])


def test_ranks_move_uphill_together(tmp_path, trained_by):
    cli("train", *SHORT, *VARIANTS["sharp-fp64"], "score=false", f"out={tmp_path}")
    assert_same_weights(trained_by("ddp", "sharp-fp64"), weights(tmp_path), 1e-8)


@pytest.mark.parametrize("variant", ["fp32", "bf16", "sharp"])
@pytest.mark.parametrize("stage", [0, 1, 2])
def test_zero_computes_what_ddp_does(trained_by, stage, variant):
    assert_same_weights(trained_by(f"zero{stage}", variant), trained_by("ddp", variant))


def test_zero_stays_uphill_for_all_pieces_of_a_batch(trained_by):
    """Not in stage 2, which adds the pieces in another order."""
    assert_same_weights(trained_by("zero1", "sharp-pieces"), trained_by("ddp", "sharp-pieces"))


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


def test_a_batch_that_cannot_be_shared_is_an_error(tmp_path):
    assert "cannot share equally" in refusal(
        "train", *SHORT, "train.accumulate=3", f"out={tmp_path}"
    )


def test_unsupported_launcher_settings_are_not_ignored(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_DEEPSPEED_ZERO_STAGE", "3")
    assert "ZERO_STAGE=3" in refusal("train", *SHORT, f"out={tmp_path}")
