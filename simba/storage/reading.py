"""Reads and verifies `.safetensors` files, without torch."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from simba import checksum
from simba.errors import SimbaError
from simba.models.architecture import STREAM_NAMES
from simba.storage.card import METADATA_KEY, MODEL_FILE, Card, pick_streams

LARGEST_HEADER = 10**8  # The format's own limit.


class StoredFile(NamedTuple):
    """A model or a checkpoint. It is read once, because a running job may replace it."""

    path: Path
    card: Card
    metadata: dict[str, str]
    content: bytes


def read_file(path: Path) -> StoredFile:
    with path.open("rb") as file:
        header = file.read(min(int.from_bytes(file.read(8), "little"), LARGEST_HEADER))
        try:
            metadata = json.loads(header).get("__metadata__") or {}
        except (ValueError, AttributeError):
            if path.suffix.lower() in (".pt", ".pth", ".ckpt", ".pkl"):
                raise SimbaError(
                    f"{path} is a PyTorch pickle, which Simba neither writes nor loads, because "
                    f"it could run code. Give a run's folder, or its {MODEL_FILE}."
                ) from None
            raise SimbaError(f"{path} is damaged or is no safetensors file.") from None
        if METADATA_KEY not in metadata:
            raise SimbaError(f"{path} was not written by Simba, or is damaged.")
        file.seek(0)
        content = file.read()
    card = Card.from_json(metadata[METADATA_KEY], path, checksum.verify(content, path))
    return StoredFile(path, card, metadata, content)


def read_card(path: Path) -> Card:
    return read_file(path).card


def read_streams(path: Path, streams: Sequence[str] | None = None) -> list[StoredFile]:
    """The weight files of a run folder, a stream's folder or a single file."""
    if not path.exists():
        raise SimbaError(f"{path} does not exist.")
    if path.is_file() or (path / MODEL_FILE).is_file():
        stored = read_file(path if path.is_file() else path / MODEL_FILE)
        pick_streams(stored.card.streams, streams, path)
        return [stored]
    started = [stream for stream in STREAM_NAMES if (path / stream).is_dir()]
    if not started:
        raise SimbaError(f"{path} is not a run folder: it has no <stream>/{MODEL_FILE}.")
    files: list[StoredFile] = []
    for stream in pick_streams(started, streams, path):
        if not (file := path / stream / MODEL_FILE).is_file():
            raise SimbaError(
                f"The {stream} stream of {path} is unfinished. Run the same training command "
                "again, or name the finished streams with --streams."
            )
        files.append(read_file(file))
        first, card = files[0].card, files[-1].card
        lines = first.differences(card)
        if first.training.get("data") != card.training.get("data"):
            lines.append("data: it was trained on other clips")
        for line in lines:
            if line.startswith(("classes", "signature", "preprocess", "data")):
                raise SimbaError(f"{file} cannot be fused with the other streams: {line}.")
    return files


def fused_card(files: Sequence[StoredFile]) -> Card:
    card = files[0].card.for_streams(*(file.card.streams[0] for file in files))
    held_out = {stream: own for file in files for stream, own in file.card.held_out.items()}
    return card.model_copy(update={"held_out": held_out})
