"""Loads the frozen plain-PyTorch model, and translates its weights to ours."""

import importlib.util
import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn

from simba.card import Card
from simba.data.clips import Signature
from simba.data.layouts import LAYOUTS
from simba.data.poses import Poses
from simba.data.sampling import Preprocessing
from simba.data.splits import Selection
from simba.models.architecture import Architecture, Stream
from simba.models.network import Simba
from simba.settings import TrainSettings

REFERENCE_FOLDER = Path(os.environ.get("SIMBA_TEST_DATA", Path(__file__).parents[2] / "shared"))
BASELINE_FILE = REFERENCE_FOLDER / "baseline" / "plain_simba.py"


@cache
def plain_simba() -> ModuleType:
    if not BASELINE_FILE.exists():
        raise SystemExit(
            f"{BASELINE_FILE} is missing: set SIMBA_TEST_DATA to the reference folder."
        )
    spec = importlib.util.spec_from_file_location("plain_simba", BASELINE_FILE)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@dataclass(frozen=True)
class Shape:
    """A model and its input, which both implementations can be built from."""

    sizes: Architecture
    layout: str
    persons: int
    frames: int
    classes: int

    @property
    def joints(self) -> int:
        return len(LAYOUTS[self.layout].parents)

    def clips(self, count: int) -> Tensor:
        """Random poses that drift over time."""
        pose = torch.randn(count, 1, self.persons, self.joints, 3)
        drift = torch.randn(count, self.frames, self.persons, self.joints, 3).cumsum(1)
        return 0.4 * pose + 0.05 * drift

    def ours(self, stream: Stream | None = None) -> Simba:
        layout = LAYOUTS[self.layout]
        return Simba(
            self.sizes, stream=stream, parents=layout.parents, parts=layout.parts,
            persons=self.persons, coordinates=3, classes=self.classes,
        )  # fmt: skip

    def card(self) -> Card:
        """Describes `ours("joint")`, with the paper's optimiser."""
        signature = Signature(layout=LAYOUTS[self.layout], persons=self.persons, coordinates=3)
        return Card(
            streams=("joint",), classes=tuple(map(str, range(self.classes))), signature=signature,
            preprocess=Preprocessing(frames=self.frames), model=self.sizes, body_size=1,
            least_motion=0, class_frames=(self.frames,) * self.classes,
            poses=Poses.of(self.clips(8).numpy()),
            train=TrainSettings(), seed=0, selection=Selection(), data="", trained_on="",
        )  # fmt: skip

    def baseline(self) -> nn.Module:
        sizes = self.sizes
        return plain_simba().Simba(
            self.classes, self.joints, self.persons, sizes.bottleneck_for(self.joints),
            sizes.channels, tuple(sizes.strides()),
            LAYOUTS[self.layout].parts if sizes.gate else None, sizes.mamba,
        )  # fmt: skip

    def twins(self, clips: Tensor) -> tuple[Simba, nn.Module]:
        """Our model and the baseline with the same weights, well-conditioned for `clips`."""
        dtype, seen = clips.dtype, torch.cat([clips, self.clips(1).to(clips.dtype)])
        baseline, ours = self.baseline().to(dtype), self.ours().to(dtype)
        settle(baseline, to_baseline_layout(seen))
        ours.load_state_dict(translate(without_cancelled_biases(baseline.state_dict()), self))
        return ours, baseline


NW_UCLA = Shape(Architecture(), "kinect_v1", persons=1, frames=52, classes=10)
NTU = Shape(Architecture(gate=True), "kinect_v2", persons=2, frames=64, classes=60)
SMALL = Shape(Architecture(channels=72, mamba_width=160, layers=4), "coco17", 1, 32, 10)
TINY = Shape(Architecture(channels=20, bottleneck=2, layers=2), "kinect_v1", 1, 9, 5)
SHAPES = {"nw_ucla": NW_UCLA, "ntu": NTU, "small": SMALL, "tiny": TINY}


def to_baseline_layout(clips: Tensor) -> Tensor:
    return clips.permute(0, 4, 1, 3, 2).contiguous()


@torch.no_grad()
def settle(baseline: nn.Module, clips: Tensor) -> None:
    """A fresh model hides mistakes: its masks and biases are zero, and its logits are huge."""
    for name, parameter in baseline.named_parameters():
        if parameter.ndim == 1 or name.endswith(("mask", "gate.weight", "A_log")):
            parameter.add_(0.1 * torch.randn_like(parameter))
    norms = [m for m in baseline.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    baseline.train()(clips)
    for norm in norms:
        norm.momentum = 0.1


_CANCELLED = re.compile(r"(.*(?:lift|down\.\d|up\.\d)\.)linear\.bias|(.*shortcut\.)0\.bias")
_RENAMES = {
    "temporal.linear.bias": "temporal.bias",
    "linear.weight": "conv.weight",
    "shortcut.0.": "shortcut.conv.",
    "shortcut.1.": "shortcut.norm.",
    "gate.proj.weight": "gate.projection",
    "gate.weight": "gate.blend",
    ".mamba.": ".middle.mamba.",
    ".mamba_norm.": ".middle.norm.",
}


def without_cancelled_biases(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Moves each bias that a batch norm follows into that norm's running mean."""
    state = dict(state)
    for name in list(state):
        if match := _CANCELLED.fullmatch(name):
            mean = f"{match[1]}norm.running_mean" if match[1] else f"{match[2]}1.running_mean"
            bias = state.pop(name)
            state[mean] = (state[mean].view(-1, len(bias)) - bias).flatten()
    return state


def translate(tensors: dict[str, Tensor], shape: Shape) -> dict[str, Tensor]:
    """Gives the baseline's weights or gradients our names and axes."""
    translated = {}
    for name, tensor in tensors.items():
        if name.endswith("num_batches_tracked") or _CANCELLED.fullmatch(name):
            continue
        if name.startswith("input_norm"):
            tensor = tensor.view(shape.persons, shape.joints, 3).permute(2, 1, 0).flatten(1)
        elif name.endswith("mask") or ".norm." in name:
            tensor = tensor.view(shape.joints, -1).T
        elif re.search(r"norm_in|norm_out|shortcut\.1|gate\.weight", name):
            tensor = tensor.reshape(-1, 1)
        elif tensor.ndim == 4:
            tensor = tensor.flatten(1)
        for old, new in _RENAMES.items():
            name = name.replace(old, new)
        translated[name] = tensor
    return translated
