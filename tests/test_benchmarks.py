"""The measuring scripts still run. No time is asserted."""

import json
import shutil
import sys
import sysconfig
import venv
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import ablations
from benchmarks.gpu_check import run_apart
from benchmarks.gpu_checks import CHECKS
from benchmarks.speed import check_agreement
from simba.storage.reading import read_card
from tests.support import ROOT, TINY, cli, require, run

# Those that a GPU machine lacks, and this checkout's own installation.
ABSENT = (
    *("deepspeed", "hjson", "loky", "mambapy", "platformdirs", "pydantic", "annotated_types"),
    *("typing_inspection", "tensorrt", "simba", "_simba", "_editable"),
)


def python_of_a_gpu_machine(folder):
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib"))
    for entry in site.iterdir():
        if not entry.name.startswith(ABSENT):
            (folder / site.relative_to(sys.prefix) / entry.name).symlink_to(entry)
    return folder / "bin/python"


def test_the_packed_gpu_check_passes_away_from_the_checkout(tmp_path):
    require(all(map(find_spec, ("triton", "deepspeed"))), "Triton or DeepSpeed is not installed")
    packing = (
        "-m",
        "benchmarks.pack",
        tmp_path / "pack",
        f"--python={sysconfig.get_python_version()}",
    )
    done = run(sys.executable, *packing, check=False)
    require("pip could not" not in done.stderr, f"packing needs a package index: {done.stderr}")
    python = python_of_a_gpu_machine(tmp_path / "machine")
    for name in ("simba", "deepspeed", "pydantic", "platformdirs"):
        assert run(python, "-c", f"import {name}", cwd=tmp_path, check=False).returncode
    for kernel in ROOT.glob("simba/**/*.nb?"):  # Or it would compile them all again.
        (place := tmp_path / "pack" / kernel.parent.relative_to(ROOT)).mkdir(exist_ok=True)
        shutil.copy(kernel, place)
    repeats = ["train_speed_nw_ucla", "score_speed_ntu"]  # A rehearsal has one size for both.
    options = "--rehearse", *(f"--leave-out={name}" for name in repeats)
    run(python, "pack", *options, cwd=tmp_path, SIMBA_TEST_DATA="nowhere")
    results = json.loads((tmp_path / "gpu_check.json").read_text())
    statuses = {name: check["status"] for name, check in results["checks"].items()}
    assert statuses == {name: "passed" for name in CHECKS if name not in results["left out"]}
    assert set(results["left out"]) == {"tensorrt", "onnx_runtime", *repeats}
    speeds = results["checks"]["score_speed_nw_ucla"]["result"]
    assert [row["implementation"] for row in speeds] == ["baseline", "simba"]


@pytest.mark.parametrize(
    "found", [[[1.0, -1.03]], [2.0, 2.0, 2.0], [2.0, 1.995, 1.99], [2.0, np.nan, 1.98]]
)
def test_the_benchmark_notices_other_logits_and_other_updates(found):
    expected = np.array([[1.0, -1.0]] if np.ndim(found) == 2 else [2.0, 1.99, 1.98])
    assert check_agreement("simba", 1.01 * expected, expected, exact=False) < 0.011
    with pytest.raises(AssertionError, match="differs"):
        check_agreement("simba", np.array(found), expected, exact=False)


def test_a_check_that_is_late_or_cannot_run_has_failed(tmp_path, monkeypatch):
    assert "deadline" in run_apart("training", "cpu", tmp_path, 0.1)["result"]
    assert run_apart("training", "cpu", tmp_path, 0)["status"] == "failed"
    (tmp_path / "triton.py").write_text("raise ImportError('No Triton here')")
    monkeypatch.syspath_prepend(tmp_path)
    outcome = run_apart("kernels", "cpu", tmp_path, 120)
    assert outcome["status"] == "failed" and "No Triton here" in outcome["result"]


def test_the_ablations_tabulate_each_variants_run(tmp_path, monkeypatch):
    in_this_thread = nullcontext(SimpleNamespace(map=map))  # Commands set signal handlers.
    monkeypatch.setattr(ablations, "ThreadPoolExecutor", lambda _: in_this_thread)
    monkeypatch.setattr(ablations, "simba", lambda *arguments, **_: cli(*arguments).stdout)
    options = ["--seeds=1", "--epochs=1", f"--out={tmp_path}"]
    ablations.main([*options, "demo", *TINY, "train.max_steps=2"], standalone_mode=False)
    rows = [line.split("|")[1:3] for line in (tmp_path / "table.md").read_text().splitlines()[2:]]
    table = {name.strip(): float(top1) for name, top1 in rows}
    assert len(table) == 7
    for name, folder, kind, layers, mamba in [
        ("Shift-GCN, joint", "shift-gcn", "shift_gcn", 10, False),
        ("U-ShiftGCN, 6 layers, joint", "u-shiftgcn-6-layers", "simba", 6, False),
        ("Simba, four streams", "simba", "simba", 10, True),
    ]:
        model = read_card(tmp_path / folder / "seed0/joint/model.safetensors").model
        assert (model.kind, model.layers, model.kind == "simba" and model.mamba) == (
            kind,
            layers,
            mamba,
        )
        results = json.loads((tmp_path / folder / "seed0/results.json").read_text())
        assert table[name] == round(100 * results["top1"], 1)
