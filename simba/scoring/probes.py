"""Checks that an exported model computes what PyTorch does."""

from collections.abc import Iterable

import numpy as np

from simba.errors import SimbaError
from simba.scoring.runtime import Runtime

CLIPS, BATCH_SIZES = 7, (1, 2, 7)
# Of the largest logit, taken as at least 4. In fp32 that holds probabilities to about 1e-4.
TOLERANCE = {"fp32": 5e-5, "fp16": 2e-2}


def check_logits(
    runtime: Runtime, clips: np.ndarray, expected: np.ndarray, precision: str, sizes: Iterable[int]
) -> float:
    """Gives the largest difference. Logits show errors that saturated probabilities would hide."""
    found = [(runtime.submit(clips[-size:])(), expected[-size:]) for size in sizes]
    difference = float(np.max([np.abs(mine - theirs).max() for mine, theirs in found]))
    allowed = TOLERANCE[precision] * max(4, np.abs(expected).max())
    if not difference <= allowed:
        remedy = "Export with --precision fp32." if precision == "fp16" else "Please report this."
        raise SimbaError(
            f"The exported model's logits differ from PyTorch's by {difference:.2g}, where "
            f"{allowed:.2g} is allowed, so it is not used. {remedy}"
        )
    return difference
