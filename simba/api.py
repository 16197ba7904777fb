"""Training, exporting and loading a network from Python. Each imports what it needs when called."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simba.errors import SimbaError, require

if TYPE_CHECKING:
    from torch import nn

PathLike = str | os.PathLike[str]


def train(*arguments: PathLike) -> dict[str, Any] | None:
    """Takes what `simba train` takes, and gives what `results.json` has; None with `score=false`.

    Under a launcher, every rank calls it.
    """
    from simba.running import run
    from simba.running.config import load_config
    from simba.running.launch import join_launch

    config = load_config([os.fspath(argument) for argument in arguments])
    return run.train(config, join_launch())


def load_network(path: PathLike) -> "nn.Module":
    """One trained stream as a plain module, in evaluation mode. It derives its stream itself."""
    from simba.storage.reading import read_streams
    from simba.storage.weights import network_of

    first, *others = read_streams(Path(path).expanduser())
    if others:
        raise SimbaError(f"{path} has several streams. Name one, such as {first.path.parent}.")
    return network_of(first)


def export(
    model: PathLike, out: PathLike, *, precision: str = "fp32",
    streams: Sequence[str] | None = None, **options: Any,
) -> Path:  # fmt: skip
    """An `.onnx` also takes `raw` and `clips`, and an `.engine` `batch_size` and `plugin`."""
    path, target = Path(model).expanduser(), Path(out).expanduser()
    streams = streams.split(",") if isinstance(streams, str) else streams
    if target.suffix not in (".onnx", ".engine"):
        raise SimbaError(f"{target} must end in .onnx or .engine.")
    require("onnxscript", extra="onnx")
    if target.suffix == ".engine":
        from simba.deploy.tensorrt.build import export_engine

        return export_engine(path, target, precision, streams, **options)
    from simba.deploy.onnx.export import export_onnx

    return export_onnx(path, target, precision, streams, **options)
