"""Describes a model in words."""

import torch
from tabulate import tabulate
from torch.utils.flop_counter import FlopCounterMode

from simba.card import Card
from simba.models.weights import build_network
from simba.ops.dispatch import use_kernels
from simba.schema import Record


def cost(card: Card) -> tuple[int, int]:
    """One stream's parameters, and the FLOPs of its matrix products for one clip."""
    network = build_network(card).eval()
    with torch.no_grad(), use_kernels(False), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, *card.input_shape))
    return sum(parameter.numel() for parameter in network.parameters()), counter.get_total_flops()


def _settings(record: Record) -> str:
    values = record.model_dump(mode="json", exclude_none=True)
    return " ".join(f"{key}={str(value).replace(' ', '')}" for key, value in values.items())


def describe(card: Card) -> str:
    (parameters, flops), streams = cost(card), len(card.streams)
    rows = {
        "streams": ", ".join(card.streams),
        f"{len(card.classes)} classes": ", ".join(card.classes),
        "takes": str(card.signature),
        "joints": ", ".join(card.signature.layout.joints),
        "parameters": f"{streams * parameters:,} ({parameters:,} a stream)",
        "GFLOP a clip": f"{streams * flops / 1e9:.3g} ({flops / 1e9:.3g} a stream)",
        "model": _settings(card.model),
        "preprocess": _settings(card.preprocess),
        "train": _settings(card.train),
        "trained on": f"{len(card.fingerprints()):,} distinct clips, with seed {card.seed}"
        + (", starting from another model" if card.init else ""),
    }
    return tabulate(rows.items(), tablefmt="plain", maxcolwidths=[None, 84], disable_numparse=True)
