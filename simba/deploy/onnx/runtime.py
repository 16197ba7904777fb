"""Scores an ONNX file with ONNX Runtime on the CPU, without torch."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from simba.card import METADATA_KEY, Card
from simba.deploy.runtime import Pending, clips_that_fit
from simba.errors import SimbaError, require

INPUT, PROBABILITIES, LOGITS = "clips", "probabilities", "logits"
PRECISION_KEY = "simba.precision"
VALUES_IN_CACHE = 2**20


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class OnnxRuntime:
    """Each core scores batches of its own: the scan's steps are too small to share."""

    def __init__(self, path: Path) -> None:
        onnxruntime = require("onnxruntime", extra="onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors have no common base.
            raise SimbaError(f"{path} is damaged or is no ONNX model ({error}).") from None
        metadata = self.session.get_modelmeta().custom_metadata_map
        if METADATA_KEY not in metadata:
            raise SimbaError(f"{path} was not exported by Simba.")
        self.card = Card.from_json(metadata[METADATA_KEY], path)
        self.precision: str = metadata[PRECISION_KEY]
        self.batch_size = clips_that_fit(self.card, VALUES_IN_CACHE)
        self.depth = 2 * _cores()
        self._pool = ThreadPoolExecutor(_cores())

    def submit(self, batch: np.ndarray, brief: bool = False) -> Pending:
        return self._pool.submit(lambda: self.session.run([LOGITS], {INPUT: batch})[0]).result
