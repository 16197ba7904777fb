"""What the training clips themselves say about how to train on them."""

import numpy as np

from simba.data.clips import at_most
from simba.data.dataset import Dataset
from simba.data.sampling import Preprocessing, heading, mirrored_joints, sample, sideways_axis

CLIPS_COMPARED = 1000
STEADY_HEADING = 0.8  # The length of the mean of a class's headings.
OPPOSED = -0.5  # A cosine.
AS_NEAR = 1.5  # Times the usual distance between a clip and the nearest of its class.
MOST_REPEATS = 10


def direction_tells_classes(dataset: Dataset, clips: np.ndarray) -> bool:
    """True where two classes each face one way, and those are opposite, as in `walk left`."""
    clips, layout = at_most(CLIPS_COMPARED, clips), dataset.catalogue.signature.layout
    headings = np.array([heading(dataset.table[a:b], layout) for a, b in dataset.spans_of(clips)])
    labels = dataset.catalogue.labels[clips]
    means = np.array([headings[labels == label].mean(0) for label in np.unique(labels)])
    steady = means[np.linalg.norm(means, axis=1) > STEADY_HEADING]
    return bool((steady @ steady.T < OPPOSED).any())


def classes_tied_to_a_side(dataset: Dataset, clips: np.ndarray, how: Preprocessing) -> list[str]:
    """Those whose clips, in a mirror, mostly look like clips of one other class."""
    clips, layout = at_most(CLIPS_COMPARED, clips), dataset.catalogue.signature.layout
    brief = Preprocessing(frames=8, sampling="window", scaling="body", facing=how.facing)
    plain = sample(dataset.table, dataset.spans_of(clips), brief, layout)
    mirrored = plain[:, :, :, mirrored_joints(layout)]
    mirrored[..., sideways_axis(layout)] *= -1
    # What moves says more of the action than the build of whoever performs it.
    plain, mirrored = (
        (x - x.mean(1, keepdims=True) / 2).reshape(len(x), -1) for x in (plain, mirrored)
    )
    distances = [
        (x**2).sum(1)[:, None] - 2 * x @ plain.T + (plain**2).sum(1) for x in (plain, mirrored)
    ]
    for between in distances:
        np.fill_diagonal(between, np.inf)
    labels, tied = dataset.catalogue.labels[clips], set()
    for label in np.unique(labels):
        usual, to_mirrored = (between[labels == label] for between in distances)
        nearest, least = labels[to_mirrored.argmin(1)], to_mirrored.min(1)
        # Classes that are alike even without a mirror do not count.
        anyway = np.where(labels == nearest[:, None], usual, np.inf).min(1)
        close = (least <= AS_NEAR**2 * np.median(usual.min(1))) & (AS_NEAR**2 * least < anyway)
        taken_for = np.bincount(nearest[close], minlength=1)
        if 2 * taken_for.max() > len(usual) and taken_for.argmax() != label:
            tied |= {int(label), int(taken_for.argmax())}
    return [dataset.classes[label] for label in sorted(tied)]


def with_rare_repeated(dataset: Dataset, clips: np.ndarray) -> np.ndarray:
    """Repeats the clips of a class with under half as many as a large one, to about that many."""
    labels = dataset.catalogue.labels[clips]
    counts = np.bincount(labels)
    large = np.quantile(counts[counts > 0], 0.75, method="higher")
    return clips.repeat(np.clip(large // counts[labels], 1, MOST_REPEATS))
