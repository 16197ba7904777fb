"""The models that are measured, each as the product's network and as the plain one."""

from dataclasses import dataclass, replace
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor, nn

from benchmarks.plain_model import Norm, PlainSimba
from simba.data.clips import Clip, Signature
from simba.data.dataset import Dataset
from simba.data.familiarity import Familiar
from simba.data.pending import Job, PendingClips
from simba.data.poses import Poses
from simba.data.sampling import Preprocessing
from simba.layouts import LAYOUTS
from simba.models.architecture import Architecture, Stream
from simba.models.creating import create_model
from simba.models.registry import keywords_for
from simba.settings import TrainSettings
from simba.storage.card import Card
from simba.storage.record import TrainingRecord


@dataclass(frozen=True)
class Shape:
    """A model and its input, which both implementations can be built from."""

    sizes: Architecture
    layout: str
    persons: int
    frames: int
    classes: int
    mostly_alone: bool = False
    """Four clips in five lack the second person, as in NTU."""

    @property
    def joints(self) -> int:
        return len(LAYOUTS[self.layout].parents)

    def clips(self, count: int) -> Tensor:
        """Random poses that drift over time."""
        pose = torch.randn(count, 1, self.persons, self.joints, 3)
        drift = torch.randn(count, self.frames, self.persons, self.joints, 3).cumsum(1)
        clips = 0.4 * pose + 0.05 * drift
        if self.mostly_alone:
            clips[torch.arange(count) % 5 != 2, :, 1:] = 0
        return clips

    def ours(self, stream: Stream | None = None) -> nn.Module:
        return create_model(
            self.sizes.kind, layout=self.layout, classes=self.classes, persons=self.persons,
            stream=stream, **keywords_for(self.sizes),
        )  # fmt: skip

    def card(self, train: TrainSettings | None = None) -> Card:
        """Describes `ours("joint")`."""
        signature = Signature(layout=LAYOUTS[self.layout], persons=self.persons, coordinates=3)
        clips = self.clips(8).numpy()
        familiar = Familiar(poses=Familiar.of(clips, clips).poses, limit=9, sizes=(0, 9))
        return Card(
            streams=("joint",), classes=tuple(map(str, range(self.classes))), signature=signature,
            preprocess=Preprocessing(frames=self.frames), model=self.sizes, body_size=1,
            least_motion=0, class_frames=(self.frames,) * self.classes,
            poses=Poses.of(clips), familiar=familiar,
            training=TrainingRecord(train=train, seed=0).model_dump() if train else {},
        )  # fmt: skip

    def dataset(self, count: int) -> Dataset:
        """Of random clips, all in the split `train`."""
        card, jobs = self.card(), []
        for n, clip in enumerate(self.clips(count).numpy()):
            jobs.append(Job(str(n), partial(Clip, str(n), n % self.classes, clip, ("train",))))
        return Dataset.collect(PendingClips("random", card.signature, card.classes, jobs, count))

    def plain(self) -> PlainSimba:
        sizes = self.sizes
        return PlainSimba(
            classes=self.classes, joints=self.joints, persons=self.persons,
            channels=sizes.channels, bottleneck=sizes.bottleneck_for(self.joints),
            strides=sizes.strides(), parts=LAYOUTS[self.layout].parts if sizes.gate else (),
            mamba=sizes.mamba,
        )  # fmt: skip

    def twins(self, clips: Tensor, gain: float = 1) -> tuple[nn.Module, PlainSimba]:
        """Our model and the plain one with the same weights, well-conditioned for `clips`.

        `gain` scales what each layer adds. At 1, ten untrained layers magnify rounding tenfold.
        """
        ours, plain = self.ours().to(clips.dtype), self.plain().to(clips.dtype)
        plain.load_state_dict(ours.state_dict())
        settle(plain, torch.cat([clips, self.clips(1).to(clips.dtype)]), gain)
        ours.load_state_dict(plain.state_dict())
        return ours, plain


NW_UCLA = Shape(Architecture(), "kinect_v1", persons=1, frames=52, classes=10)
NTU = Shape(Architecture(gate=True), "kinect_v2", persons=2, frames=64, classes=60)
SMALL = Shape(Architecture(channels=72, mamba_width=160, layers=4), "coco17", 1, 32, 10)
TINY = Shape(Architecture(channels=20, bottleneck=2, layers=2), "kinect_v1", 1, 9, 5)
SHAPES = {
    "nw_ucla": NW_UCLA, "ntu": NTU, "ntu_mix": replace(NTU, mostly_alone=True), "small": SMALL,
    "tiny": TINY,
}  # fmt: skip


@torch.no_grad()
def settle(plain: PlainSimba, clips: Tensor, gain: float) -> None:
    """A fresh model hides mistakes: its masks and biases are zero, and its logits are huge."""
    for name, parameter in plain.named_parameters():
        if not name.endswith(
            ("conv.weight", "conv1d.weight", "proj.weight", "projection", "head.weight")
        ):
            parameter.add_(0.1 * torch.randn_like(parameter))
        if name.endswith("norm_out.weight"):
            parameter.mul_(gain)
    with patch.object(Norm, "momentum", 1.0):
        plain.train()(clips)
