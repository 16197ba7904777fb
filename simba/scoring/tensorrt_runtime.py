"""Scores with a TensorRT engine, without torch."""

import hashlib
import json
import threading
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import PositiveInt, field_validator

from simba.checksum import PLACEHOLDER, verify
from simba.errors import SimbaError, require
from simba.schema import Versioned
from simba.scoring.cuda_driver import Gpu
from simba.scoring.onnx_runtime import INPUT, LOGITS, PROBABILITIES
from simba.scoring.probes import check_logits
from simba.scoring.runtime import Pending
from simba.scoring.tensorrt_context import Context
from simba.storage.card import Card

Library = Literal["tensorrt", "tensorrt_rtx"]
SMALL_BATCH = 4  # An engine's second shape, for single clips and a timeline's windows.
CUDA_RELEASES = (12, 13)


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


def _check_driver(library: Library, gpu: Gpu) -> None:
    """With a driver that is older than its build, TensorRT ends the process."""
    package, builds = library.replace("_", "-"), []
    for release in CUDA_RELEASES:
        with suppress(PackageNotFoundError):
            builds += [release] if version(f"{package}-cu{release}") else []
    (major, minor), needed = gpu.cuda_version, max(builds, default=CUDA_RELEASES[0])
    if major < needed:
        remedy = f"Update the driver to one for CUDA {needed}."
        if major in CUDA_RELEASES:
            old = " ".join(f"{package}-cu{needed}{part}" for part in ("", "-libs", "-bindings"))
            remedy = (
                f"{package}-cu{major} fits it. In Simba's folder, run: pip uninstall {package} "
                f"{old} && pip install '.[{package}-cu{major}]'"
            )
        raise SimbaError(
            f"The NVIDIA driver is for CUDA {major}.{minor}, but this {package} needs CUDA "
            f"{needed}. {remedy}"
        )


def import_library(library: Library, gpu: Gpu | None) -> Any:
    if gpu:
        _check_driver(library, gpu)
    return require(library, extra=library.replace("_", "-"))


@cache
def logger_of(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given for the life of the process."""
    return trt.Logger(trt.Logger.ERROR)


def batch_sizes(largest: int) -> list[int]:
    """Those of an engine's optimisation profiles, in order."""
    return [largest, SMALL_BATCH] if largest > SMALL_BATCH else [largest]


class TensorRtRuntime:
    depth = 2

    def __init__(self, engine: bytes, about: EngineCard, origin: Path, gpu_index: int = 0) -> None:
        self.card, self.precision, self.batch_size = about.card, about.precision, about.batch_size
        self._gpu, self._submitting = Gpu(gpu_index), threading.Lock()
        trt, card = import_library(about.library, self._gpu), self.card
        self._runtime = trt.Runtime(logger_of(trt))
        self._engine = loaded = self._runtime.deserialize_cuda_engine(engine)
        self.contexts: dict[int, Context] = {}
        # Engines from before 0.5.0 have one profile.
        sizes = batch_sizes(self.batch_size)[: loaded.num_optimization_profiles if loaded else 1]
        for profile, size in enumerate(sizes):
            if (context := loaded and loaded.create_execution_context()) is None:
                raise SimbaError(
                    f"{origin} was built with {about.library} {about.version} on "
                    f"{about.gpu or 'a machine with no GPU'}, "
                    f"and does not load with {trt.__version__} on {self._gpu.name}. "
                    "Build it again on this machine, or with a smaller --batch-size if memory ran "
                    f"out{', or with --no-plugin' * about.plugin}."
                )
            scores = size, len(card.streams), len(card.classes)
            outputs = {LOGITS: scores, PROBABILITIES: scores[::2]}
            inputs = {INPUT: (size, *card.input_shape)}
            self.contexts[size] = Context(self._gpu, context, profile, inputs, outputs)
        clips = np.array(about.probe_clips, np.float32).reshape(-1, *card.input_shape)
        # Each shape twice, because the second call replays a graph.
        self.difference = check_logits(
            self, clips, np.array(about.probe_logits), self.precision, 2 * sizes, about.plugin
        )

    @classmethod
    def open(cls, path: Path, gpu_index: int = 0) -> "TensorRtRuntime":
        about, engine = read_engine_card(path), path.read_bytes()
        if hashlib.sha256(engine).hexdigest() != about.sha256:
            raise SimbaError(f"{path} is damaged, or is not the engine that its .json describes.")
        return cls(engine, about, path, gpu_index)

    def submit(self, batch: np.ndarray, brief: bool = False) -> Pending:
        with self._submitting:
            self._gpu.make_current()
            size = min(size for size in self.contexts if size >= len(batch))
            return self.contexts[size].submit({INPUT: batch}, LOGITS)
