"""Scores an ONNX file with ONNX Runtime without torch."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from simba import checksum
from simba.errors import SimbaError, require
from simba.scoring.runtime import Pending, clips_that_fit
from simba.storage.card import METADATA_KEY, Card

INPUT, PROBABILITIES, LOGITS = "clips", "probabilities", "logits"
RAW_INPUT = "keypoints"
GPU_PROVIDER = "CUDAExecutionProvider"
PRECISION_KEY = "simba.precision"
VALUES_IN_CACHE, GPU_VALUES = 2**20, 2**26

# Unless this is set when it starts, ONNX Runtime reports its use to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def open_session(model: bytes, device: str | None) -> Any:
    """With no device, on a GPU if ONNX Runtime can use one."""
    onnxruntime = require("onnxruntime", extra="onnx")
    options, providers = onnxruntime.SessionOptions(), list[Any](["CPUExecutionProvider"])
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if device != "cpu" and GPU_PROVIDER in onnxruntime.get_available_providers():
        onnxruntime.preload_dlls()  # CUDA's libraries, where pip has installed them.
        index = int((device or "").partition(":")[2] or 0)
        providers.insert(0, (GPU_PROVIDER, {"device_id": index, "use_tf32": 0}))
    session = onnxruntime.InferenceSession(model, options, providers)
    if device not in (None, "cpu") and GPU_PROVIDER not in session.get_providers():
        raise SimbaError(
            f"ONNX Runtime cannot use {device}. It needs a GPU, and its GPU build alone: run "
            "pip uninstall onnxruntime, and then in Simba's folder pip install '.[onnx-gpu]'"
        )
    return session


class OnnxRuntime:
    """On a CPU each core scores batches of its own: the scan's steps are too small to share."""

    def __init__(self, path: Path, device: str | None = None) -> None:
        verified = checksum.verify(content := path.read_bytes(), path)
        try:
            self.session = open_session(content, device)
            metadata = self.session.get_modelmeta().custom_metadata_map
        except SimbaError:
            raise
        except Exception as error:  # Its errors have no common base.
            raise SimbaError(f"{path} is damaged or is no ONNX model ({error}).") from None
        if METADATA_KEY not in metadata:
            raise SimbaError(f"{path} was not exported by Simba.")
        self.card = Card.from_json(metadata[METADATA_KEY], path, verified)
        self.precision: str = metadata[PRECISION_KEY]
        self.takes_raw_clips = self.session.get_inputs()[0].name == RAW_INPUT
        on_gpu = GPU_PROVIDER in self.session.get_providers()
        self.batch_size = clips_that_fit(self.card, GPU_VALUES if on_gpu else VALUES_IN_CACHE)
        self._threads = 1 if on_gpu else _cores()
        self.depth = 2 * self._threads
        self._pool, self._pool_owner = ThreadPoolExecutor(self._threads), os.getpid()

    def _logits(self, clips: Any) -> np.ndarray:
        if not self.takes_raw_clips:
            return self.session.run([LOGITS], {INPUT: clips})[0]
        return np.array([self.session.run([LOGITS], {RAW_INPUT: clip})[0] for clip in clips])

    def submit(self, batch: Any, brief: bool = False) -> Pending:
        if self._pool_owner != os.getpid():  # A fork has none of the pool's threads.
            self._pool, self._pool_owner = ThreadPoolExecutor(self._threads), os.getpid()
        return self._pool.submit(self._logits, batch).result
