"""What stands before and after the networks in a graph, traced from the code that Python runs."""

from typing import Any

import numpy as np

from simba.data.cleaning import fill_undetected
from simba.data.familiarity import Familiar
from simba.data.sampling import sample
from simba.deploy.onnx.arrays import Traced
from simba.ops.onnx_builder import Builder
from simba.scoring.onnx_runtime import RAW_INPUT
from simba.storage.calibration import fuse, softmax
from simba.storage.card import Card

FARTHEST_WITHOUT_A_LIMIT = 3  # In body sizes, for a model from before cards had their own.


def raw_clip(card: Card, frames: int, gaps: bool = True) -> np.ndarray:
    """Much like a recorded clip, with undetected joints and an empty frame."""
    (clip,) = card.poses.clips(1, (frames, *card.signature.frame_shape))
    if card.preprocess.scaling != "none":
        clip = clip * 0.4 + 2
    if gaps:
        clip[np.random.default_rng(frames).random(clip.shape[:3]) < 0.1] = np.nan
        clip[frames // 2], clip[:, :, -1] = np.nan, np.nan
        clip[: frames // 3, 1:] = np.nan
    return clip


def sampled_keypoints(g: Builder, card: Card) -> str:
    """A batch of one, from one clip with any number of frames and up to the model's persons."""
    signature, persons = card.signature, g("Shape", RAW_INPUT, start=1, end=2)
    absent = g("Max", g("Sub", [signature.persons], persons), [0])
    padded = g("Pad", RAW_INPUT, g("Concat", [0], absent, axis=0), np.float32(np.nan), [1])
    # Fails on a clip of another shape, which the reshapes below would otherwise rearrange.
    shaped = g("Reshape", padded, [0, *signature.frame_shape])
    keypoints = Traced(g, shaped, [raw_clip(card, frames) for frames in (31, 58)])
    cleaned = fill_undetected(keypoints, "xyz"[: signature.coordinates], signature.layout)
    return sample(cleaned, [(0, None)], card.preprocess, signature.layout).name


def _familiar(card: Card) -> Familiar:
    usual = np.reshape(card.poses.mean, card.signature.frame_shape)[0]
    poses = (tuple((usual - usual.mean(0)).ravel().tolist()),)
    return card.familiar or Familiar(poses=poses, limit=FARTHEST_WITHOUT_A_LIMIT, sizes=(0, 1e9))


def probabilities(g: Builder, card: Card, clips: str, logits: str) -> str:
    shapes = card.input_shape, (len(card.streams), len(card.classes))
    traced: list[Any] = [
        Traced(g, name, [np.ones((count, *shape), np.float32) for count in (2, 3)])
        for name, shape in zip((clips, logits), shapes, strict=True)
    ]
    known = _familiar(card).admits(traced[0])[:, None, None]
    return fuse(softmax(np.where(known, traced[1], 0)), card.sharpness).name
