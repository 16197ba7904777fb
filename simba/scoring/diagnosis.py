"""Says why a model does not know most of an input, where another reading of it would fit."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from simba.data.geometry import misfit
from simba.data.sampling import body_size
from simba.storage.card import Card

UNIT_TOLERANCE = 10
FEWEST_FOR_A_RATIO = 8
UNUSUAL, MUCH_NEARER, NEARLY_ALL = 1.3, 0.8, 0.8
LONGER_BONES = 0.3

Sampler = Callable[[Sequence[np.ndarray]], np.ndarray]


def has_odd_size(card: Card, clip: np.ndarray) -> bool:
    """Only a model that does not scale its input minds the unit."""
    if card.preprocess.scaling != "none" or not (size := body_size(clip)):
        return False
    return not card.body_size / UNIT_TOLERANCE <= size <= card.body_size * UNIT_TOLERANCE


def other_unit(card: Card, clips: Sequence[np.ndarray]) -> str | None:
    odd = [clip for clip in clips if has_odd_size(card, clip)]
    if 2 * len(odd) <= len(clips):
        return None
    return (
        f"A body measures {body_size(odd[0]):.3g} in these clips, but {card.body_size:.3g} in the "
        "model's training clips. Convert the coordinates to the unit that it was trained on."
    )


def _other_axes(axes: int) -> Iterator[tuple[str, np.ndarray]]:
    """Each remedy, and the matrix that applies it."""
    same = np.eye(axes, dtype=np.float32)
    for axis in range(1, axes):
        yield f"negate {'xyz'[axis]}", same * np.where(np.arange(axes) == axis, -1, 1)
    for one, other in [(1, 2), (0, 1), (0, 2)] if axes == 3 else [(0, 1)]:
        order = [{one: other, other: one}.get(axis, axis) for axis in range(axes)]
        swap = f"swap {'xyz'[one]} and {'xyz'[other]}"
        yield swap, same[:, order]
        for axis in (one, other):
            signs = np.where(np.arange(axes) == axis, -1, 1)
            yield f"{swap}, then negate {'xyz'[axis]}", same[:, order] * signs


def _slight_changes(axes: int) -> Iterator[tuple[str, np.ndarray]]:
    """Those that leave a body much like a body, so that only many clips can show them."""
    for wide, high in ((16, 9), (9, 16), (4, 3), (3, 4)):
        remedy = f"another aspect ratio: multiply x by {wide}/{high}"
        yield remedy, np.diag([wide / high, 1, 1][:axes])
    if axes == 3:
        yield "other axes: it is a mirror image, so negate x or z", np.diag([-1, 1, 1])


def cause_of_doubt(card: Card, clips: Sequence[np.ndarray], sample: Sampler) -> str | None:
    if not (familiar := card.familiar) or not clips:
        return None
    layout, axes = card.signature.layout, card.signature.coordinates

    def distances(matrix: np.ndarray) -> np.ndarray:
        return familiar.measure(sample([clip @ matrix.astype(np.float32) for clip in clips]))[0]

    def best(ways: Iterator[tuple[str, np.ndarray]]) -> tuple[str, np.ndarray]:
        found = [(remedy, distances(matrix)) for remedy, matrix in ways]
        least = min(np.median(own) for _, own in found)
        return next(way for way in found if np.median(way[1]) <= 1.1 * least)  # The simplest.

    given = distances(np.eye(axes))
    if np.median(given) > familiar.limit:
        remedy, changed = best(_other_axes(axes))
        if np.median(changed) < MUCH_NEARER * familiar.limit:
            return f"Most of the input fits the model only with other axes: {remedy}."
        usual = misfit(np.reshape(familiar.poses, (-1, len(layout.joints), axes)), layout) or 0
        bones = [misfit(clip[:, 0], layout) or 0 for clip in clips]
        if np.median(bones) > usual + LONGER_BONES:
            return (
                "Most of the input has its joints in another order than the model's, which is "
                f"{', '.join(layout.joints)}."
            )
    elif len(clips) >= FEWEST_FOR_A_RATIO and np.median(given) > UNUSUAL * familiar.usual:
        remedy, changed = best(_slight_changes(axes))
        fits = np.median(changed) < UNUSUAL * familiar.usual
        if fits and (changed < MUCH_NEARER * given).mean() >= NEARLY_ALL:
            return f"Most of the input fits the model only with {remedy}."
    return None
