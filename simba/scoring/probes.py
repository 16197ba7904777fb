"""Checks that an exported model computes what PyTorch does."""

from collections.abc import Iterable

import numpy as np

from simba.errors import SimbaError
from simba.scoring.runtime import Runtime

CLIPS, BATCH_SIZES = 7, (1, 2, 7)
# Of the largest logit, taken as at least 4. In fp32 that holds probabilities to about 1e-4.
TOLERANCE = {"fp32": 5e-5, "fp16": 2e-2}


def check_logits(
    runtime: Runtime, clips: np.ndarray, expected: np.ndarray, precision: str, sizes: Iterable[int],
    plugin: bool = False,
) -> float:  # fmt: skip
    """Gives the largest difference. Logits show errors that saturated probabilities would hide."""
    random, differences = np.random.default_rng(0), []
    for size in sizes:  # Every row is filled and compared, in an order with no period.
        rows = random.permutation(np.resize(random.permutation(len(clips)), size))
        differences.append(np.abs(runtime.submit(clips[rows])() - expected[rows]).max())
    return check_difference(float(np.max(differences)), expected, precision, plugin)


def check_difference(
    difference: float, expected: np.ndarray, precision: str, plugin: bool = False
) -> float:
    allowed = TOLERANCE[precision] * max(4, np.abs(expected).max())
    if not difference <= allowed:
        remedies = ["--precision fp32"] * (precision == "fp16") + ["--no-plugin"] * plugin
        remedy = f"Export with {' or '.join(remedies)}." if remedies else "Please report this."
        raise SimbaError(
            f"The exported model's logits differ from PyTorch's by {difference:.2g}, where "
            f"{allowed:.2g} is allowed, so it is not used. {remedy}"
        )
    return difference
