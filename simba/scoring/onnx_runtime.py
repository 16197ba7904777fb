"""Scores an ONNX file with ONNX Runtime on the CPU, without torch."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from simba import checksum
from simba.errors import SimbaError, require
from simba.scoring.runtime import Pending, clips_that_fit
from simba.storage.card import METADATA_KEY, Card

INPUT, PROBABILITIES, LOGITS = "clips", "probabilities", "logits"
PRECISION_KEY = "simba.precision"
VALUES_IN_CACHE = 2**20

# Unless this is set when it starts, ONNX Runtime reports its use to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class OnnxRuntime:
    """Each core scores batches of its own: the scan's steps are too small to share."""

    def __init__(self, path: Path) -> None:
        verified = checksum.verify(path.read_bytes(), path)
        onnxruntime = require("onnxruntime", extra="onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            metadata = self.session.get_modelmeta().custom_metadata_map
        except Exception as error:  # Its errors have no common base.
            raise SimbaError(f"{path} is damaged or is no ONNX model ({error}).") from None
        if METADATA_KEY not in metadata:
            raise SimbaError(f"{path} was not exported by Simba.")
        self.card = Card.from_json(metadata[METADATA_KEY], path, verified)
        self.precision: str = metadata[PRECISION_KEY]
        self.batch_size = clips_that_fit(self.card, VALUES_IN_CACHE)
        self.depth = 2 * _cores()
        self._pool, self._pool_owner = ThreadPoolExecutor(_cores()), os.getpid()

    def submit(self, batch: np.ndarray, brief: bool = False) -> Pending:
        if self._pool_owner != os.getpid():  # A fork has none of the pool's threads.
            self._pool, self._pool_owner = ThreadPoolExecutor(_cores()), os.getpid()
        return self._pool.submit(lambda: self.session.run([LOGITS], {INPUT: batch})[0]).result
