"""Several runs of one config, over seeds and folds, and their mean."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from simba.errors import SimbaError
from simba.schema import read_yaml
from simba.scoring.evaluation import format_results, percent
from simba.settings import Config

CONFIG_FILE, RESULTS_FILE = "config.yaml", "results.json"
FIGURES = {
    "top1": "top-1",
    "balanced_accuracy": "balanced",
    "macro_f1": "macro F1",
    "calibration_error": "calibration error",
}
_NOT_COMPARED = ("out", "track", "tensorboard", "checkpoint_seconds", "score")


def runs_of(config: Config) -> dict[str, Config]:
    """By their folders below `out`. A single run has the name ''."""
    data, seeds = config.data, list(dict.fromkeys(config.seed))
    folds = range(1, data.folds + 1) if data.folds and not data.fold else [data.fold]
    runs = {}
    for seed in seeds:
        for fold in folds:
            parts = [f"seed{seed}"] * (len(seeds) > 1) + [f"fold{fold}"] * (len(folds) > 1)
            changes = {"seed": (seed,), "data": data.model_copy(update={"fold": fold})}
            out = str(Path(config.out, name := "_".join(parts))) if parts else config.out
            runs[name if parts else ""] = config.model_copy(update=changes | {"out": out})
    return runs


def summary_of(runs: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The mean of each figure, and under `spread` its standard deviation."""
    figures = {key: [own[key] for own in runs.values()] for key in (*FIGURES, "top1_unseen")}
    return {
        **{key: None if None in own else statistics.mean(own) for key, own in figures.items()},
        "spread": {key: statistics.stdev(figures[key]) for key in FIGURES},
        "clips": round(statistics.mean(own["clips"] for own in runs.values())),
        "notes": list(dict.fromkeys(note for own in runs.values() for note in own["notes"])),
        "runs": runs,
    }


def _cells(results: dict[str, Any]) -> list[str]:
    spread = results.get("spread", {})
    return [
        percent(results.get(key)) + (f" ± {100 * spread[key]:.1f}" if key in spread else "")
        for key in FIGURES
    ]


def format_summary(results: dict[str, Any]) -> str:
    if "runs" not in results:
        return format_results(results)
    rows = [[name, *_cells(own)] for name, own in (*results["runs"].items(), ("mean", results))]
    return "\n".join([tabulate(rows, ["run", *FIGURES.values()]), "", *results["notes"]]).strip()


def read_run(folder: Path) -> dict[str, Any]:
    try:
        results = json.loads((folder / RESULTS_FILE).read_bytes())
        settings = Config.parse(read_yaml(folder / CONFIG_FILE), folder / CONFIG_FILE).flat()
        return {"top1": results["top1"], "clips": results["clips"], **results, "settings": settings}
    except (OSError, ValueError, KeyError, TypeError):
        raise SimbaError(f"{folder} is no finished run: it lacks a valid {RESULTS_FILE}.") from None


def format_comparison(folders: Sequence[Path], runs: Sequence[dict[str, Any]]) -> str:
    """A column for each run: its figures, and then the settings in which the runs differ."""
    rows = [list(row) for row in zip(FIGURES.values(), *map(_cells, runs), strict=True)]
    intervals = (" to ".join(map(percent, run.get("top1_interval", ()))) or "-" for run in runs)
    rows.insert(1, ["95% interval", *intervals])
    rows.append(["test clips", *(str(run["clips"]) for run in runs)])
    for key in runs[0]["settings"]:
        values = [str(run["settings"][key]) for run in runs]
        if len(set(values)) > 1 and key not in _NOT_COMPARED:
            rows.append([key, *values])
    table = tabulate(rows, ["", *map(str, folders)], disable_numparse=True)
    tests = {
        frozenset(own.get("test_digest") for own in run.get("runs", {"": run}).values())
        for run in runs
    }
    known = not any(None in own for own in tests)
    return table + "\n\nThe runs were tested on different clips." * (known and len(tests) > 1)
