"""The measuring scripts still run. No time is asserted."""

import json
import sys
from importlib.util import find_spec

from tests.support import reference, require, run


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
