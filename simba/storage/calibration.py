"""Makes a fused confidence mean what it says, from clips that training had not seen."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simba.schema import Record

POWERS = np.geomspace(0.25, 4, 81)
# Of the power's logarithm. A few easy clips, all right, must not make a model sure of everything.
PRIOR_SPREAD = 0.2


class HeldOut(Record):
    """One stream's answers."""

    labels: tuple[int, ...]
    logits: tuple[tuple[float, ...], ...]
    expected_power: float = 1
    """Where the prior is centred."""


def softmax(logits: Any) -> Any:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def fuse(scores: Any, sharpness: float = 1) -> Any:
    """Streams count equally. The power changes no prediction."""
    fused = scores.mean(-2)
    if sharpness == 1:
        return fused
    powers = fused**sharpness
    return powers / powers.sum(-1, keepdims=True)


def best_sharpness(streams: Sequence[HeldOut | None]) -> float:
    known = list(filter(None, streams))
    if len(known) < len(streams) or len({own.labels for own in known}) != 1:
        return 1
    scores = softmax(np.array([own.logits for own in known]).swapaxes(0, 1))
    right = np.arange(len(scores)), np.array(known[0].labels)
    losses = [-np.log(fuse(scores, power)[right] + 1e-12).sum() for power in POWERS]
    prior = np.log(POWERS / known[0].expected_power) ** 2 / 2 / PRIOR_SPREAD**2
    return round(float(POWERS[(losses + prior).argmin()]), 4)
