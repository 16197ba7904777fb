"""A run's folder: who may write there, and what must not be overwritten."""

import json
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from simba.errors import SimbaError
from simba.files import PARTIAL_FILES, begins_with, write_atomically
from simba.models.architecture import STREAM_NAMES, Stream
from simba.running.series import CONFIG_FILE, RESULTS_FILE
from simba.settings import Config
from simba.storage.card import METRICS_FILE, MODEL_FILE, Card
from simba.storage.reading import read_card
from simba.storage.record import recipe_differences
from simba.training.checkpoint import CHECKPOINT_FILE
from simba.viewing.report import MARK

REPORT_FILE = "report.html"
_CONFIG_TITLE = "# The settings of this Simba run.\n"


def finished_streams(out: Path) -> list[Stream]:
    return [stream for stream in STREAM_NAMES if (out / stream / MODEL_FILE).exists()]


def check_same_recipe(out: Path, card: Card) -> None:
    stored = [
        out / stream / name for stream in STREAM_NAMES for name in (MODEL_FILE, CHECKPOINT_FILE)
    ]
    for path in stored:
        try:
            differences = recipe_differences(read_card(path), card, path)
        except FileNotFoundError:
            continue
        if differences:
            raise SimbaError(
                f"{out} holds a run with another model, data or recipe ({'; '.join(differences)}). "
                "Choose another folder with out=..., or delete that one."
            )


def _are_results(path: Path) -> bool:
    with suppress(ValueError, TypeError):
        return {"top1", "top1_unseen", "clips"} <= set(json.loads(path.read_bytes()))
    return False


def _check_is_ours(out: Path) -> None:
    ours = {
        CONFIG_FILE: begins_with(_CONFIG_TITLE.encode()),
        RESULTS_FILE: _are_results,
        REPORT_FILE: begins_with(MARK),
        **{
            f"{stream}/{METRICS_FILE}": begins_with(b'{"epoch": 1, "step"')
            for stream in STREAM_NAMES
        },
    }
    for name, is_ours in ours.items():
        if (path := out / name).exists() and path.stat().st_size and not is_ours(path):
            raise SimbaError(f"Training would overwrite {path}. Choose another folder with out=...")


def _lock(folder: Path, locks: ExitStack) -> None:
    try:
        locks.enter_context(FileLock(folder / ".lock", timeout=0))
    except Timeout:
        raise SimbaError(
            f"Another job is training {folder}. Wait for it, or change `out`."
        ) from None
    for leftover in folder.glob(PARTIAL_FILES):
        shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()


def _write_config(out: Path, config: Config) -> None:
    values = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False)
    write_atomically(out / CONFIG_FILE, _CONFIG_TITLE + values)


def claim_for_a_series(out: Path, config: Config) -> None:
    _check_is_ours(out)
    if any((out / stream).is_dir() for stream in STREAM_NAMES):
        raise SimbaError(f"{out} holds a single run. Choose another folder with out=...")
    _write_config(out, config)


def claim(out: Path, config: Config, card: Card, locks: ExitStack) -> Sequence[Stream]:
    """Locks the streams that are still to train, until `locks` closes, and gives them."""
    _check_is_ours(out)
    check_same_recipe(out, card)
    if any(any(out.glob(f"{kind}[0-9]*/{CONFIG_FILE}")) for kind in ("seed", "fold")):
        raise SimbaError(f"{out} holds runs of several seeds or folds. Choose another out=...")
    wanted = list(dict.fromkeys(config.streams))
    for stream in wanted:
        if stream not in finished_streams(out):
            (out / stream).mkdir(parents=True, exist_ok=True)
            _lock(out / stream, locks)
    streams = tuple(stream for stream in STREAM_NAMES if (out / stream).is_dir())
    _write_config(out, config.model_copy(update={"streams": streams}))
    return [stream for stream in wanted if stream not in finished_streams(out)]
