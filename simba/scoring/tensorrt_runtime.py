"""Scores with a TensorRT engine, without torch."""

import hashlib
import json
import threading
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import PositiveInt, field_validator

from simba.checksum import PLACEHOLDER, verify
from simba.errors import SimbaError, require
from simba.schema import Versioned
from simba.scoring.cuda_driver import Buffer, Gpu
from simba.scoring.onnx_runtime import INPUT, LOGITS, PROBABILITIES
from simba.scoring.probes import check_logits
from simba.scoring.runtime import Pending
from simba.storage.card import Card

Library = Literal["tensorrt", "tensorrt_rtx"]


class EngineCard(Versioned):
    """`<name>.engine.json`: what an engine has no room for."""

    format: int = 3
    checksum_since: ClassVar[int] = 3
    checksum: str = PLACEHOLDER
    sha256: str
    library: Library
    version: str
    gpu: str | None
    """Where it was built and verified; None if it has never been run."""
    precision: Literal["fp32", "fp16"]
    batch_size: PositiveInt
    plugin: bool
    probe_clips: list[list[float]]
    probe_logits: list[list[list[float]]]
    card: Card

    @field_validator("card", mode="before")
    @classmethod
    def _has_a_format_of_its_own(cls, card: Any) -> Any:
        """So a new format of the card needs none here."""
        return (
            Card.from_json(json.dumps(card), "Its card", True) if isinstance(card, dict) else card
        )


def card_path(engine: Path) -> Path:
    return engine.with_name(f"{engine.name}.json")


def read_engine_card(engine: Path) -> EngineCard:
    if not (path := card_path(engine)).is_file():
        raise SimbaError(f"{path} is missing. Keep it beside the engine.")
    content = path.read_bytes()
    return EngineCard.from_json(content, path, verify(content, path))


def import_library(library: Library) -> Any:
    return require(library, extra=library.replace("_", "-"))


@cache
def logger_of(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given for the life of the process."""
    return trt.Logger(trt.Logger.ERROR)


class _Slot:
    """The buffers of one batch under way, and the event that marks its end."""

    def __init__(self, gpu: Gpu, card: Card, batch: int) -> None:
        classes = len(card.classes)
        self.buffers = {
            INPUT: Buffer(gpu, (batch, *card.input_shape)),
            LOGITS: Buffer(gpu, (batch, len(card.streams), classes)),
            PROBABILITIES: Buffer(gpu, (batch, classes)),
        }
        self.done = gpu.own("cuEventCreate", 0, "cuEventDestroy")


class TensorRtRuntime:
    depth = 2

    def __init__(self, engine: bytes, about: EngineCard, origin: Path, gpu_index: int = 0) -> None:
        trt = import_library(about.library)
        self.card, self.precision, self.batch_size = about.card, about.precision, about.batch_size
        self._gpu = Gpu(gpu_index)
        self._runtime = trt.Runtime(logger_of(trt))
        self._engine = self._runtime.deserialize_cuda_engine(engine)
        self._context: Any = (
            None if self._engine is None else self._engine.create_execution_context()
        )
        if self._context is None:
            raise SimbaError(
                f"{origin} was built with {about.library} {about.version} on "
                f"{about.gpu or 'a machine with no GPU'}, "
                f"and does not load with {trt.__version__} on {self._gpu.name}. "
                "Build it again on this machine, or with a smaller --batch-size if memory ran out."
            )
        # One shape throughout: ahead-of-time plugins leak memory whenever it changes.
        self._check(self._context.set_input_shape(INPUT, (self.batch_size, *self.card.input_shape)))
        self._stream = self._gpu.own("cuStreamCreate", 1, "cuStreamDestroy")  # 1: non-blocking.
        self._free: list[_Slot] = []
        self._submitting = threading.Lock()
        clips = np.array(about.probe_clips, np.float32).reshape(-1, *self.card.input_shape)
        sizes = {1, min(len(clips), self.batch_size)}
        self.difference = check_logits(
            self, clips, np.array(about.probe_logits), self.precision, sizes
        )

    @classmethod
    def open(cls, path: Path, gpu_index: int = 0) -> "TensorRtRuntime":
        about, engine = read_engine_card(path), path.read_bytes()
        if hashlib.sha256(engine).hexdigest() != about.sha256:
            raise SimbaError(f"{path} is damaged, or is not the engine that its .json describes.")
        return cls(engine, about, path, gpu_index)

    @staticmethod
    def _check(succeeded: bool) -> None:
        if not succeeded:
            raise SimbaError("TensorRT could not run the engine; its own message is above.")

    def submit(self, batch: np.ndarray, brief: bool = False) -> Pending:
        with self._submitting:
            self._gpu.make_current()
            slot = self._free.pop() if self._free else _Slot(self._gpu, self.card, self.batch_size)
            clips, logits, count = slot.buffers[INPUT], slot.buffers[LOGITS], len(batch)
            clips.host[:count], clips.host[count:] = batch, batch[-1]
            clips.upload(self._stream)
            for name, buffer in slot.buffers.items():
                self._check(self._context.set_tensor_address(name, int(buffer.device)))
            self._check(self._context.execute_async_v3(int(self._stream)))
            logits.download(self._stream)
            self._gpu.call("cuEventRecord", slot.done, self._stream)

        def wait() -> np.ndarray:
            self._gpu.call("cuEventSynchronize", slot.done)
            result = logits.host[:count].copy()
            self._free.append(slot)
            return result

        return wait
