"""Scores clips that are not being trained on, in the middle of training."""

import numpy as np
import torch
from torch import nn

from simba.data.dataset import Dataset
from simba.data.sampling import sample
from simba.ops import hardware
from simba.storage.calibration import HeldOut, softmax
from simba.storage.card import Card

MOST_KEPT_LOGITS = 20_000
POWER_PER_SMOOTHING = 3  # Smoothed labels make a network too modest.


def logits_of(
    network: nn.Module, dtype: torch.dtype, card: Card, dataset: Dataset, clips: np.ndarray,
    at_once: int,
) -> np.ndarray:  # fmt: skip
    modes, found = {module: module.training for module in network.modules()}, []
    device = next(network.parameters()).device
    network.eval()
    with torch.no_grad(), hardware.autocast(device, dtype):
        for start in range(0, len(clips), at_once):
            spans = dataset.spans_of(clips[start : start + at_once])
            batch = sample(dataset.table, spans, card.preprocess, card.signature.layout)
            found.append(network(hardware.send(batch, device)).float())
    for module, mode in modes.items():
        module.training = mode
    return torch.cat(found).cpu().numpy()


def validation_figures(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Empty where the network has diverged, which the loop reports."""
    if not np.isfinite(logits).all():
        return {}
    right = softmax(logits.astype(float))[np.arange(len(labels)), labels]
    return {
        "validation_loss": float(-np.log(right + 1e-30).mean()),
        "validation_top1": float((logits.argmax(1) == labels).mean()),
    }


def for_the_card(logits: np.ndarray, labels: np.ndarray, smoothing: float) -> HeldOut | None:
    if not np.isfinite(logits).all():
        return None
    some = slice(None, None, -(-logits.size // MOST_KEPT_LOGITS))
    return HeldOut(
        labels=labels[some].tolist(),
        logits=logits[some].astype(float).round(2).tolist(),
        expected_power=1 + POWER_PER_SMOOTHING * smoothing,
    )
