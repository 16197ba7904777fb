"""Times whole commands, with their start-up."""

import math
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import speed
from benchmarks.commands import timed
from benchmarks.contenders import Trial
from benchmarks.shapes import NW_UCLA, SHAPES
from simba.data.store import write_store
from simba.data.synthetic import animate
from simba.storage.card import MODEL_FILE

BASELINE_SECONDS = 120


def _row(name: str, *arguments: object, rounds: int = 1, **variables: str) -> dict:
    seconds, memory = zip(*(timed(*arguments, **variables) for _ in range(rounds)), strict=True)
    return {
        "command": name, "seconds": f"{median(seconds):.2f}",
        "range": f"{min(seconds):.2f} - {max(seconds):.2f}", "private MB": round(max(memory)),
    }  # fmt: skip


def scoring(clips: int = 100) -> list[dict]:
    """With the paper's NW-UCLA model."""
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


def training(model: str, batch: int, device: str, rounds: int) -> dict:
    """`simba train`, on as many clips as the baseline's bare steps take two minutes for."""
    (baseline,), shape = (
        speed.measure(model, "train", batch, ["baseline"], rounds, device),
        SHAPES[model],
    )
    steps = math.ceil(BASELINE_SECONDS * baseline["clips/s"] / batch)
    sizes = shape.sizes.model_dump(exclude_defaults=True)
    with TemporaryDirectory() as folder:
        write_store(shape.dataset(20 * batch).as_pending(), data := Path(folder, "data.simba"))
        command = (
            "train", "nw_ucla", "streams=joint", "score=false", f"data.path={data}",
            f"preprocess.frames={shape.frames}", f"train.batch_size={batch}",
            *(f"model.{key}={value}" for key, value in sizes.items()),
        )  # fmt: skip
        timed(*command, "train.max_steps=1", f"out={folder}/compiling")
        row = _row(f"train {model}", *command, f"train.max_steps={steps}", f"out={folder}/run")
    rate, against = batch * steps / float(row["seconds"]), baseline["clips/s"]
    return row | {"clips/s": f"{rate:.1f}", "baseline": against, "ratio": f"{rate / against:.2f}"}
