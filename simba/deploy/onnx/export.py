"""Exports a stream or a whole run to ONNX, and checks the result before naming it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch

from simba.card import METADATA_KEY, Card, fused_card, read_cards
from simba.deploy import probes
from simba.deploy.onnx.graph import build_model, weight_bytes
from simba.deploy.onnx.runtime import PRECISION_KEY, OnnxRuntime
from simba.errors import SimbaError
from simba.files import atomic_path
from simba.models.weights import load_network
from simba.ops.dispatch import use_kernels

log = logging.getLogger(__name__)

DTYPES = {"fp32": np.float32, "fp16": np.float16}
MAX_WEIGHT_BYTES = 2 * 10**9  # What one ONNX file can hold.


class Exported(NamedTuple):
    model: onnx.ModelProto
    card: Card
    clips: np.ndarray
    logits: np.ndarray
    """What PyTorch gives for `clips`, in fp32."""


def convert(path: Path, precision: str, streams: Sequence[str] | None) -> Exported:
    cards = read_cards(path, streams)
    card, dtype = fused_card(cards.values()), DTYPES[precision]
    networks = [load_network(*stream).float() for stream in cards.items()]
    if sum(weight_bytes(network, dtype) for network in networks) > MAX_WEIGHT_BYTES:
        raise SimbaError(f"{path} has over 2 GB of weights. Export fewer --streams at a time.")
    model = build_model(networks, card, dtype)
    onnx.helper.set_model_props(
        model, {METADATA_KEY: card.model_dump_json(), PRECISION_KEY: precision}
    )
    clips = card.poses.clips(probes.CLIPS, card.input_shape)
    with use_kernels(False):  # So few clips would not repay compiling them.
        logits = np.stack([network(torch.from_numpy(clips)) for network in networks], axis=1)
    return Exported(model, card, clips, logits)


def output_path(model: Path, out: Path | None, suffix: str) -> Path:
    """Beside the model by default. The suffix tells `load` the kind, and protects other files."""
    if out and out.suffix != suffix:
        raise SimbaError(f"--out must end in {suffix}, which {out} does not.")
    return out or (model / f"model{suffix}" if model.is_dir() else model.with_suffix(suffix))


def save_checked(exported: Exported, path: Path, precision: str) -> float:
    path.write_bytes(exported.model.SerializeToString())
    runtime = OnnxRuntime(path)
    return probes.check_logits(
        runtime, exported.clips, exported.logits, precision, probes.BATCH_SIZES
    )


def export_onnx(
    path: Path,
    out: Path | None = None,
    precision: str = "fp32",
    streams: Sequence[str] | None = None,
) -> Path:
    out = output_path(path, out, ".onnx")
    exported = convert(path, precision, streams)
    with atomic_path(out) as partial:
        difference = save_checked(exported, partial, precision)
    log.info("Verified: ONNX Runtime's logits are within %.1g of PyTorch's.", difference)
    return out
