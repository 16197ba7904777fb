"""Makes a network of any architecture."""

import os
from typing import Any

from torch import nn

from simba.errors import SimbaError, suggestion
from simba.layouts import Layout, find_layout
from simba.models.architecture import STREAM_NAMES, Stream, parts_of
from simba.models.registry import find_architecture
from simba.models.streams import DeriveStream, attach_stream


def create_model(
    kind: str = "simba", *, layout: str | os.PathLike[str] | Layout, classes: int,
    coordinates: int = 3, persons: int = 1, stream: Stream | None = None, **sizes: Any,
) -> nn.Module:  # fmt: skip
    """A fresh network that maps (clips, frames, persons, joints, coordinates) to logits.

    With a `stream` it derives that first. `sizes` go to the architecture, such as `channels=48`.
    """
    if stream not in (None, *STREAM_NAMES):
        raise SimbaError(f"There is no stream {stream}. {suggestion(str(stream), STREAM_NAMES)}")
    layout = layout if isinstance(layout, Layout) else find_layout(os.fspath(layout))
    coordinates *= len(parts_of(stream or "joint"))
    network = find_architecture(kind)(
        layout=layout, persons=persons, coordinates=coordinates, classes=classes, **sizes
    )
    if stream:
        attach_stream(network, DeriveStream(stream, layout.parents))
    return network


def is_capturable(network: nn.Module) -> bool:
    """A CUDA graph would freeze any choice that Python makes, so each class must say so itself."""
    return vars(type(network)).get("capturable", False)
