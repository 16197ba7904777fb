"""Describes a model in words."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic_core import to_jsonable_python
from tabulate import tabulate
from torch.utils.flop_counter import FlopCounterMode

from simba.models.registry import keywords_for
from simba.ops.dispatch import use_kernels
from simba.storage.card import Card
from simba.storage.record import TrainingData
from simba.storage.weights import build_network


def cost(card: Card) -> tuple[int, int]:
    """One stream's parameters, and the FLOPs of its matrix products for one clip."""
    network = build_network(card).eval()
    with torch.no_grad(), use_kernels(False), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, *card.input_shape))
    return sum(parameter.numel() for parameter in network.parameters()), counter.get_total_flops()


def _settings(values: Mapping[str, Any]) -> str:
    given = ((key, value) for key, value in to_jsonable_python(values).items() if value is not None)
    return " ".join(f"{key}={str(value).replace(' ', '')}" for key, value in given)


def describe(card: Card) -> str:
    (parameters, flops), streams = cost(card), len(card.streams)
    rows = {
        "streams": ", ".join(card.streams),
        f"{len(card.classes)} classes": ", ".join(card.classes),
        "takes": str(card.signature),
        "joints": ", ".join(card.signature.layout.joints),
        "parameters": f"{streams * parameters:,} ({parameters:,} a stream)",
        "GFLOP a clip": f"{streams * flops / 1e9:.3g} ({flops / 1e9:.3g} a stream)",
        "model": _settings({"kind": card.model.kind, **keywords_for(card.model)}),
        "preprocess": _settings(card.preprocess.model_dump()),
        "train": _settings(card.training.get("train", {})),
        "trained on": f"{len(TrainingData.of(card).fingerprints()):,} distinct clips, "
        + f"with seed {card.training.get('seed')}"
        + (", starting from another model" if card.training.get("init") else ""),
    }
    return tabulate(rows.items(), tablefmt="plain", maxcolwidths=[None, 84], disable_numparse=True)
