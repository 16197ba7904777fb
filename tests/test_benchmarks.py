"""The measuring scripts still run. No time is asserted."""

import json
import sys
from importlib.util import find_spec

from simba.card import read_card
from tests.support import TINY, reference, require, run


def test_the_gpu_check_rehearses_on_the_cpu(tmp_path):
    reference("baseline/plain_simba.py")
    require(find_spec("triton"), "Triton is not installed")
    out = tmp_path / "check.json"
    run(
        sys.executable,
        "-m",
        "benchmarks.gpu_check",
        "--rehearse",
        "--out",
        out,
        TRITON_INTERPRET="1",
    )
    checks = json.loads(out.read_text())["checks"]
    others = {name for name, check in checks.items() if check["status"] != "passed"}
    assert others == {
        *(
            "plugin_ptx",
            "tensorrt",
            "train_speed_ntu",
            "score_speed_ntu",
            "train_peer",
            "score_peer",
        )
    }
    assert [row["implementation"] for row in checks["score_speed_nw_ucla"]["result"]] == [
        "baseline",
        "simba",
    ]


def test_the_ablations_tabulate_each_variants_run(tmp_path):
    options = ["--seeds=1", "--epochs=1", f"--out={tmp_path}"]
    run(sys.executable, "-m", "benchmarks.ablations", *options, "demo", *TINY, "train.max_steps=2")
    rows = [line.split("|")[1:3] for line in (tmp_path / "table.md").read_text().splitlines()[2:]]
    table = {name.strip(): float(top1) for name, top1 in rows}
    assert len(table) == 7
    for name, folder, kind, layers, mamba in [
        ("Shift-GCN, joint", "shift-gcn", "shift_gcn", 10, False),
        ("U-ShiftGCN, 6 layers, joint", "u-shiftgcn-6-layers", "simba", 6, False),
        ("Simba, four streams", "simba", "simba", 10, True),
    ]:
        model = read_card(tmp_path / folder / "seed0/joint/model.safetensors").model
        assert (model.kind, model.layers, model.has_scans) == (kind, layers, mamba)
        results = json.loads((tmp_path / folder / "seed0/results.json").read_text())
        assert table[name] == round(100 * results["top1"], 1)
