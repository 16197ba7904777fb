import json
import sys
import zipfile

from tests.support import ROOT, run


def test_the_wheel_runs_the_demo_outside_the_checkout_without_a_compiler(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("simba_sar-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packages = {name.split("/")[0] for name in archive.namelist()}
    assert {name for name in packages if not name.endswith(".dist-info")} == {"simba"}
    site = tmp_path / "site"
    run(*pip, "install", "--no-deps", "--target", site, wheel)
    bare = {"PYTHONPATH": str(site), "PATH": str(site / "bin"), "cwd": tmp_path}
    assert run(
        sys.executable, "-c", "import simba; print(simba.__file__)", **bare
    ).stdout.startswith(str(site))
    done = run("simba", "train", "demo", **bare)
    results = json.loads((tmp_path / "runs/demo/results.json").read_text())
    assert "synthetic" in done.stderr and results["top1"] >= 0.9 and len(results["streams"]) == 4
