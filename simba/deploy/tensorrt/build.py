"""Builds a TensorRT engine from a trained model, and verifies it where there is a GPU."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import onnx.inliner

from simba.checksum import sealed
from simba.deploy.onnx.export import convert, output_path, save_checked
from simba.deploy.onnx.scan_check import OUTPUT, check_scan
from simba.errors import SimbaError, require
from simba.files import atomic_path, check_replaceable, write_atomically
from simba.ops.scan import onnx as scan
from simba.scoring.cuda_driver import Gpu, NoGpuError
from simba.scoring.onnx_runtime import INPUT
from simba.scoring.tensorrt_context import Context, Shapes
from simba.scoring.tensorrt_runtime import (
    EngineCard,
    Library,
    TensorRtRuntime,
    batch_sizes,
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


def _register_plugin() -> None:
    """Compiles its kernel first, because TensorRT swallows whatever its callbacks raise."""
    require("triton", extra="tensorrt")
    try:
        import_module("simba.deploy.tensorrt.ptx").scan_kernel()
        import_module("simba.deploy.tensorrt.plugin")
    except Exception as error:  # Triton's errors have no common base.
        raise SimbaError(
            f"The scan's plugin could not be made ({error}). Try --no-plugin."
        ) from None


def _for_parser(model: onnx.ModelProto, plugin: bool) -> bytes:
    if not plugin:
        return onnx.inliner.inline_local_functions(model).SerializeToString()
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


def _build(
    trt: Any, model: onnx.ModelProto, profiles: Sequence[Shapes], precision: str, plugin: bool
) -> bytes:
    logger, remedy = logger_of(trt), " Try --no-plugin." * plugin
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(_for_parser(model, plugin)):
        errors = "; ".join(str(parser.get_error(number)) for number in range(parser.num_errors))
        raise SimbaError(f"TensorRT {trt.__version__} could not read the model: {errors}.{remedy}")
    if plugin:
        check_plugin_layers(trt, network, model)
    config = builder.create_builder_config()
    if precision == "fp32":  # TF32 keeps 10 bits, as fp16 does.
        config.clear_flag(trt.BuilderFlag.TF32)
    for shapes in profiles:
        profile = builder.create_optimization_profile()
        for name, shape in shapes.items():
            profile.set_shape(name, (1, *shape[1:]), shape, shape)
        config.add_optimization_profile(profile)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise SimbaError(f"TensorRT could not build the engine; its message is above.{remedy}")
    return bytes(engine)


def _run_once(
    trt: Any, gpu: Gpu, plugin: bool, model: onnx.ModelProto, inputs: Mapping[str, np.ndarray],
    shape: tuple[int, ...],
) -> np.ndarray:  # fmt: skip
    runtime = trt.Runtime(logger_of(trt))
    engine = runtime.deserialize_cuda_engine(_build(trt, model, [], "fp32", plugin))
    if (context := engine and engine.create_execution_context()) is None:
        raise SimbaError(f"The scan does not load on {gpu.name}.{' Try --no-plugin.' * plugin}")
    shapes = {name: values.shape for name, values in inputs.items()}
    return Context(gpu, context, 0, shapes, {OUTPUT: shape}).submit(inputs, OUTPUT)()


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
    gpu = None
    try:
        gpu = Gpu()
    except NoGpuError:
        if library == "tensorrt":  # Only TensorRT-RTX builds without one.
            raise
    trt = import_library(library, gpu)
    if plugin and library == "tensorrt_rtx":
        log.warning("TensorRT-RTX takes no plugins, so the scan is built from standard operators.")
    exported = convert(path, precision, streams)
    plugin = plugin and library == "tensorrt" and bool(exported.model.functions)
    if plugin:
        _register_plugin()
    if find_spec("onnxruntime"):
        with TemporaryDirectory() as folder:
            save_checked(exported, Path(folder, "model.onnx"), precision)
    if gpu and exported.model.functions:
        remedy = "Try --no-plugin." if plugin else "Please report this."
        check_scan(partial(_run_once, trt, gpu, plugin), remedy)
    log.info("Building with %s %s; this can take minutes.", library, trt.__version__)
    profiles = [{INPUT: (size, *exported.card.input_shape)} for size in batch_sizes(batch_size)]
    engine = _build(trt, exported.model, profiles, precision, plugin)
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
    with atomic_path(out) as unfinished:
        unfinished.write_bytes(engine)
        write_atomically(card_path(out), sealed(about.model_dump_json().encode()))
    return out
