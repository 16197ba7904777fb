"""Times whole commands, with start-up and compiling, on the paper's NW-UCLA model."""

import json
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import speed
from benchmarks.commands import timed
from benchmarks.contenders import Trial
from benchmarks.reference_data import NW_UCLA_DATA
from benchmarks.shapes import NW_UCLA
from simba.data.synthetic import animate
from simba.storage.card import MODEL_FILE


def _row(name: str, *arguments: object, rounds: int = 1, **variables: str) -> dict:
    seconds, memory = zip(*(timed(*arguments, **variables) for _ in range(rounds)), strict=True)
    return {
        "command": name, "seconds": f"{median(seconds):.2f}",
        "range": f"{min(seconds):.2f} - {max(seconds):.2f}", "private MB": round(max(memory)),
    }  # fmt: skip


def scoring(clips: int = 100) -> list[dict]:
    with TemporaryDirectory() as name:
        folder, random = Path(name), np.random.default_rng(0)
        Trial(NW_UCLA, "score", 8, "cpu", folder).prepare()
        for count in (1, clips, 10 * clips):
            (folder / str(count)).mkdir()
            for number in range(count):
                np.save(folder / f"{count}/{number}.npy", animate("wave", random))
        model, exported = folder / MODEL_FILE, folder / "model.onnx"
        cache = {"NUMBA_CACHE_DIR": str(folder / "cache")}
        rows = [_row("--help", "--help", rounds=5), _row("export onnx", "export", "onnx", model)]
        for path in (exported, model):
            predict, kind = ("predict", path), path.suffix
            rows.append(_row(f"predict {kind}, 1 clip", *predict, folder / "1", rounds=3, **cache))
            for count, note in ((clips, ", first run"), (clips, ""), (10 * clips, "")):
                title = f"predict {kind}, {count} clips{note}"
                rows.append(_row(title, *predict, folder / str(count), **cache))
    return rows


def training(device: str, rounds: int) -> list[dict]:
    """Two epochs from cold caches, against the baseline's bare steps."""
    (baseline,) = speed.measure("nw_ucla", "train", 16, ["baseline"], rounds, device)
    with TemporaryDirectory() as folder:
        row = _row(
            "train nw_ucla, 2 epochs", "train", "nw_ucla", "streams=[joint]", "train.epochs=2",
            NW_UCLA_DATA, f"out={folder}/run",
            NUMBA_CACHE_DIR=f"{folder}/cache", TRITON_CACHE_DIR=f"{folder}/cache",
        )  # fmt: skip
        last = json.loads(Path(folder, "run/joint/metrics.jsonl").read_text().splitlines()[-1])
    rate, against = 16 * last["step"] / float(row["seconds"]), baseline["clips/s"]
    return [row | {"clips/s": f"{rate:.1f}", "baseline": against, "ratio": f"{rate / against:.2f}"}]
