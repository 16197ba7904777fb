"""The network's sizes. Free of torch, so that any runtime can read them."""

import math
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, JsonValue, PositiveInt, model_validator

from simba.schema import Record, TypedList

Stream = Literal["joint", "bone", "joint_motion", "bone_motion", "all"]
STREAM_NAMES: tuple[Stream, ...] = get_args(Stream)
STREAMS = STREAM_NAMES[:4]  # The paper's. `all` is one network that gets the four as channels.
BUILT_IN = {"simba": "simba.models.simba:Simba", "shift_gcn": "simba.models.shift_gcn:ShiftGcn"}


class Architecture(Record):
    """The defaults are the paper's."""

    kind: str = "simba"
    """Or a registered one, or `shift_gcn`, which uses `channels`, `layers` and `strided_layers`."""
    channels: int = Field(default=216, ge=4, le=4096)
    """C, the width of a layer. Shift-GCN starts with it and doubles it at each strided layer."""
    bottleneck: int | None = Field(default=None, ge=1, le=1024)
    """D, the width at the bottom of the U. By default it follows from `mamba_width`."""
    mamba_width: int = Field(default=500, ge=1, le=8192)
    """About how many features of a frame reach Mamba, whatever the skeleton: joints times D."""
    layers: int = Field(default=10, ge=1, le=100)
    strided_layers: Annotated[tuple[PositiveInt, ...] | None, TypedList] = None
    """The layers, counted from 1, that halve the frames. By default at 50% and 80% of the depth."""
    mamba: bool = True
    """False removes I-Mamba, which leaves U-ShiftGCN."""
    gate: bool = False
    """The partition gate. It needs a layout with `parts`."""
    options: dict[str, JsonValue] = {}  # noqa: RUF012
    """A registered architecture's own keywords. Each can also be given directly under `model`."""

    @model_validator(mode="before")
    @classmethod
    def _gather_options(cls, values: Any) -> Any:
        if not isinstance(values, dict) or str(values.get("kind", "simba")) in BUILT_IN:
            return values
        own = {key: value for key, value in values.items() if key not in cls.model_fields}
        known = {key: value for key, value in values.items() if key not in own}
        return known | {"options": {**(values.get("options") or {}), **own}}

    @model_validator(mode="after")
    def _strides_name_layers(self) -> Self:
        if max(self.strided_layers or [0]) > self.layers:
            raise ValueError(f"strided_layers must not exceed layers ({self.layers})")
        return self

    def bottleneck_for(self, joints: int) -> int:
        return self.bottleneck or max(1, round(self.mamba_width / joints))

    def strides(self) -> list[int]:
        strided = self.strided_layers
        if strided is None:
            strided = tuple({math.ceil(self.layers / 2), round(self.layers * 0.8)} - {1})
        return [2 if layer + 1 in strided else 1 for layer in range(self.layers)]


def parts_of(stream: Stream) -> tuple[Stream, ...]:
    return STREAMS if stream == "all" else (stream,)
