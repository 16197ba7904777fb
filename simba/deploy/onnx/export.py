"""Exports a stream or a whole run to ONNX, and checks the result before naming it."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch

from simba import checksum
from simba.data.cleaning import fill_undetected
from simba.deploy.onnx.around import raw_clip
from simba.deploy.onnx.folding import folded
from simba.deploy.onnx.halving import halved
from simba.deploy.onnx.quantising import Examples, quantised
from simba.deploy.onnx.scan_check import check_scan
from simba.deploy.onnx.tracing import Trace
from simba.deploy.onnx.writing import PRODUCER, write_model
from simba.errors import SimbaError, require
from simba.files import atomic_path, begins_with, check_replaceable
from simba.models.streams import DeriveStream
from simba.ops.dispatch import use_kernels
from simba.scoring import probes
from simba.scoring.model import load, sample_for
from simba.scoring.onnx_runtime import PRECISION_KEY, OnnxRuntime, open_session
from simba.storage.card import CHECKSUM_KEY, METADATA_KEY, Card
from simba.storage.reading import fused_card, read_streams
from simba.storage.weights import network_of

log = logging.getLogger(__name__)

PRECISIONS = ("fp32", "fp16")
RAW_PROBE_FRAMES = (1, 2, 9, 40, 333)


class Exported(NamedTuple):
    model: onnx.ModelProto
    card: Card
    clips: np.ndarray
    logits: np.ndarray
    """What PyTorch gives for `clips`, in fp32."""


def _raw_probes(card: Card) -> tuple[list[np.ndarray], np.ndarray]:
    """Raw clips, and what Python makes of them."""
    raw = [raw_clip(card, frames, gaps=frames > 2) for frames in RAW_PROBE_FRAMES]
    columns, layout = "xyz"[: card.signature.coordinates], card.signature.layout
    return raw, sample_for(card, [fill_undetected(clip, columns, layout) for clip in raw])


def convert(
    path: Path, precision: str, streams: Sequence[str] | None, raw: bool = False,
    examples: Examples | None = None,
) -> Exported:  # fmt: skip
    """With `examples`, to int8."""
    if precision not in PRECISIONS and not examples:
        raise SimbaError(f"An export is in fp32 or fp16, or for ONNX int8; not in {precision}.")
    files = read_streams(path, streams)
    card, traces, graphs, logits = fused_card(files), dict[str, Trace](), [], []
    clips = _raw_probes(card)[1] if raw else card.poses.clips(probes.CLIPS, card.input_shape)
    for stream, file in zip(card.streams, files, strict=True):
        network = network_of(file, derives_stream=False).float().requires_grad_(False)
        derive = DeriveStream(stream, card.signature.layout.parents)
        derived = derive(torch.from_numpy(clips))
        with use_kernels(False):  # So few clips would not repay compiling them.
            logits.append(network(derived).numpy())
        # Streams usually differ only in their weights, and tracing is the slow part.
        if (architecture := f"{file.card.model.model_dump_json()} {derived.shape}") not in traces:
            traces[architecture] = Trace(network, derived.shape[1:])
        given, ops = traces[architecture].ops(network.state_dict())
        ops = folded(ops)
        if examples:
            ops = quantised(given, ops, derive(torch.from_numpy(examples.measured)).numpy())
        graphs.append((given, halved(ops) if precision == "fp16" else ops))
    model = write_model(graphs, card, raw)
    about = {METADATA_KEY: card.model_dump_json(), PRECISION_KEY: precision}
    onnx.helper.set_model_props(model, about | {CHECKSUM_KEY: checksum.PLACEHOLDER})
    return Exported(model, card, clips, np.stack(logits, axis=1))


def output_path(
    model: Path, out: Path | None, suffix: str, is_ours: Callable[[Path], bool]
) -> Path:
    """Beside the model by default. The suffix tells `load` the kind."""
    out = out or (model / f"model{suffix}" if model.is_dir() else model.with_suffix(suffix))
    check_replaceable(out, is_ours, suffix)
    return out


def _is_our_export(path: Path) -> bool:
    """Tools that optimise a model keep its maker's name, but not its checksum."""
    with suppress(SimbaError):
        if begins_with(PRODUCER.encode())(path):
            checksum.verify(path.read_bytes(), path)
            return True
    return False


def _save(exported: Exported, path: Path) -> Path:
    path.write_bytes(exported.model.SerializeToString())
    checksum.seal(path)
    if exported.model.functions:
        check_scan(_run_once, "Please report this.")
    return path


def save_checked(exported: Exported, path: Path, precision: str) -> float:
    runtime = OnnxRuntime(_save(exported, path), "cpu")
    if runtime.takes_raw_clips:
        found = runtime.submit(_raw_probes(exported.card)[0])()
        return probes.check_difference(
            np.abs(found - exported.logits).max(), exported.logits, precision
        )
    return probes.check_logits(
        runtime, exported.clips, exported.logits, precision, probes.BATCH_SIZES
    )


def _run_once(model: onnx.ModelProto, inputs: dict[str, np.ndarray], _: object) -> np.ndarray:
    return open_session(model.SerializeToString(), "cpu").run(None, inputs)[0]


def export_onnx(
    path: Path,
    out: Path | None = None,
    precision: str = "fp32",
    streams: Sequence[str] | None = None,
    raw: bool = False,
    clips: str | Path | Iterable[Any] | None = None,
) -> Path:
    out = output_path(path, out, ".onnx", _is_our_export)
    require("onnxruntime", extra="onnx")
    if (precision == "int8") != (clips is not None):
        raise SimbaError("--precision int8 and --clips go together: real clips set and check it.")
    examples = None
    if clips is not None:
        examples = Examples(load(path, streams=streams, precision="fp32", device="cpu"), clips)
    exported = convert(path, precision, streams, raw, examples)
    with atomic_path(out) as partial:
        if examples:
            verdict = f"int8 keeps {examples.check(_save(exported, partial))}"
        else:
            difference = save_checked(exported, partial, precision)
            verdict = f"ONNX Runtime's logits are within {difference:.1g} of PyTorch's"
    log.info("Verified: %s.", verdict)
    return out
