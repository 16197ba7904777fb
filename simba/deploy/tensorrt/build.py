"""Builds a TensorRT engine from a trained model, and verifies it where there is a GPU."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import onnx.inliner

from simba.checksum import sealed
from simba.deploy.onnx.export import Exported, convert, output_path, save_checked
from simba.errors import SimbaError, require
from simba.files import atomic_path, check_replaceable, write_atomically
from simba.ops.scan import onnx as scan
from simba.scoring.cuda_driver import Gpu, NoGpuError
from simba.scoring.onnx_runtime import INPUT
from simba.scoring.tensorrt_runtime import (
    EngineCard,
    Library,
    TensorRtRuntime,
    card_path,
    import_library,
    logger_of,
    read_engine_card,
)

log = logging.getLogger(__name__)


def _library() -> Library:
    if find_spec("tensorrt"):
        return "tensorrt"
    if find_spec("tensorrt_rtx"):
        return "tensorrt_rtx"
    raise SimbaError("TensorRT is not installed. Install Simba with its `tensorrt` extra.")


def _for_parser(model: onnx.ModelProto, plugin: bool) -> bytes:
    if not plugin:
        return onnx.inliner.inline_local_functions(model).SerializeToString()
    require("triton", extra="tensorrt")
    import_module("simba.deploy.tensorrt.plugin")
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    bare.ClearField("functions")  # With a body to fall back on, the parser would do so silently.
    return bare.SerializeToString()


def check_plugin_layers(trt: Any, network: Any, model: onnx.ModelProto) -> None:
    scans = sum(node.op_type == scan.NAME for node in model.graph.node)
    layers = (network.get_layer(number) for number in range(network.num_layers))
    plugins = sum(layer.type == trt.LayerType.PLUGIN_V3 for layer in layers)
    if plugins != scans:
        raise SimbaError(f"Only {plugins} of {scans} scans became plugin layers. Try --no-plugin.")


def _build(trt: Any, exported: Exported, batch_size: int, plugin: bool) -> bytes:
    logger = logger_of(trt)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(_for_parser(exported.model, plugin)):
        errors = "; ".join(str(parser.get_error(number)) for number in range(parser.num_errors))
        raise SimbaError(f"TensorRT {trt.__version__} could not read the model: {errors}")
    if plugin:
        check_plugin_layers(trt, network, exported.model)
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    config.clear_flag(trt.BuilderFlag.TF32)  # It would round fp32 products to 10 bits.
    smallest, largest = ((size, *exported.card.input_shape) for size in (1, batch_size))
    profile.set_shape(INPUT, smallest, largest, largest)
    config.add_optimization_profile(profile)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise SimbaError("TensorRT could not build the engine; its own message is above.")
    return bytes(engine)


def _described_hash(engine: Path) -> str | None:
    with suppress(SimbaError):
        return read_engine_card(engine).sha256
    return None


def _is_our_engine(path: Path) -> bool:
    return _described_hash(path) == hashlib.sha256(path.read_bytes()).hexdigest()


def export_engine(
    path: Path, out: Path | None = None, precision: str = "fp32",
    streams: Sequence[str] | None = None, batch_size: int = 64, plugin: bool = True,
) -> Path:  # fmt: skip
    out, library = output_path(path, out, ".engine", _is_our_engine), _library()
    check_replaceable(card_path(out), lambda _: _described_hash(out) is not None)
    trt, gpu = import_library(library), None
    try:
        gpu = Gpu()
    except NoGpuError:
        if library == "tensorrt":  # Only TensorRT-RTX builds without one.
            raise
    if plugin and library == "tensorrt_rtx":
        log.warning("TensorRT-RTX takes no plugins, so the scan is built from standard operators.")
    exported = convert(path, precision, streams)
    plugin = plugin and library == "tensorrt" and bool(exported.model.functions)
    with TemporaryDirectory() as folder:
        save_checked(exported, Path(folder, "model.onnx"), precision)
    log.info("Building with %s %s; this can take minutes.", library, trt.__version__)
    engine = _build(trt, exported, batch_size, plugin)
    about = EngineCard.parse(
        {
            "sha256": hashlib.sha256(engine).hexdigest(),
            "library": library,
            "version": trt.__version__,
            "gpu": gpu and gpu.name,
            "precision": precision,
            "batch_size": batch_size,
            "plugin": plugin,
            "probe_clips": exported.clips.reshape(len(exported.clips), -1).tolist(),
            "probe_logits": exported.logits.tolist(),
            "card": exported.card,
        },
        path,
    )
    if gpu:
        difference = TensorRtRuntime(engine, about, out).difference
        log.info("Verified on %s: logits are within %.1g of PyTorch's.", gpu.name, difference)
    else:
        log.warning("The engine is unverified: there is no GPU here. Loading it will verify it.")
    with atomic_path(out) as partial:
        partial.write_bytes(engine)
        write_atomically(card_path(out), sealed(about.model_dump_json().encode()))
    return out
