"""The one form that readers produce, and putting its rows in order of frame, person and joint."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

import numpy as np

from simba.data.clips import MAX_FRAMES, Action, Normalisation
from simba.data.description import Columns
from simba.errors import SimbaError
from simba.layouts import Layout

COLUMNS: tuple[str, ...] = get_args(Columns)
FEWEST_FRAMES = 3
MAX_VALUES = 2**29  # Of one clip, as float32.


@dataclass(frozen=True)
class Form:
    """What a file says about the numbers of a frame. Whatever it does not say is left open."""

    width: int
    """The numbers of one person, or of several side by side."""
    columns: tuple[str, ...] = COLUMNS
    joints: int | None = None
    names: tuple[str, ...] = ()
    """Of one person's joints."""
    counted: int | None = None
    """How many points a header numbers. They may be those of several persons."""
    layout: Layout | None = None
    """The one that the format prescribes."""
    normalisation: Normalisation | None = None
    bare: bool = False
    """Nothing names the columns, so those at the edges may be counters, or empty."""
    sparse: bool = False
    """A joint that was never detected may be left out."""
    is_a_motion: bool = False
    """The format is one of clips, whose rows need not be checked for being stills."""
    notes: tuple[str, ...] = ()


class Grid(NamedTuple):
    values: np.ndarray
    """(frames, persons, numbers)"""
    frames: np.ndarray | None = None
    """The file's own number for each frame."""
    times: np.ndarray | None = None
    tracks: np.ndarray | None = None
    """(frames, persons): which of the take's `people` is in each place, or -1."""


@dataclass(frozen=True)
class Take:
    """A clip or a recording as its file has it. It is read when `load` is called."""

    origin: str
    """Names it in messages."""
    form: Form
    load: Callable[[], Grid]
    name: str = ""
    """Within its file, until it is given its whole name."""
    persons: int = 1
    """The places that are worth keeping."""
    people: tuple[str, ...] = ()
    """The names of its tracks."""
    passers_by: bool = False
    """Its persons come most prominent first, and the others may be left out."""
    label: str | None = None
    splits: tuple[str, ...] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    person: str = ""
    """Set where it is one person of a recording."""
    actions: tuple[Action, ...] = ()


def check_are_clips(lengths: Sequence[float]) -> None:
    """Of the takes of one file."""
    if len(lengths) > 2 and np.median(lengths) < FEWEST_FRAMES:
        raise SimbaError(
            "holds unrelated stills, whose label or name changes from one pose to the next. "
            "Simba needs the frames of a video, with one label for a stretch of them"
        )


def places_of(frames: np.ndarray, tracks: np.ndarray) -> np.ndarray:
    """Each row's place. A track that begins after another has ended takes over that one's."""
    ids, rows = np.unique(tracks, return_inverse=True)
    first, last = np.full(len(ids), np.inf), np.full(len(ids), -np.inf)
    np.minimum.at(first, rows, frames.astype(float))
    np.maximum.at(last, rows, frames.astype(float))
    places = np.zeros(len(ids), int)
    for track in range(1, len(ids)):
        overlapping = (first[:track] <= last[track]) & (last[:track] >= first[track])
        taken = set(places[:track][overlapping].tolist())
        places[track] = next(place for place in range(track + 1) if place not in taken)
    return places[rows]


class Sightings(NamedTuple):
    """Rows in any order. Each is a frame, a person in a frame, or one of that person's joints."""

    values: np.ndarray
    frames: np.ndarray | None = None
    times: np.ndarray | None = None
    tracks: np.ndarray | None = None
    joints: np.ndarray | None = None

    def arranged(self, joint_count: int = 1, every_frame: np.ndarray | None = None) -> Grid:
        """`every_frame` also has the frames in which nobody was seen."""
        values, frames, times, tracks, joints = self
        clock = times if frames is None else frames
        if tracks is None and joints is None and every_frame is None:
            in_order = clock is None or (clock[1:] >= clock[:-1]).all()
            order = slice(None) if clock is None or in_order else np.argsort(clock, kind="stable")
            return Grid(values[order, None], *(x if x is None else x[order] for x in self[1:3]))
        assert clock is not None
        every_frame = np.unique(clock) if every_frame is None else every_frame
        rows, first = np.searchsorted(every_frame, clock), np.zeros(len(values), int)
        places = first if tracks is None else places_of(rows, tracks)
        shape = len(every_frame), int(places.max()) + 1, joint_count, values.shape[1]
        if len(every_frame) > MAX_FRAMES or np.prod(shape, dtype=float) > MAX_VALUES:
            raise SimbaError(f"has {shape[0]:,} frames of {shape[1]} persons, too many for a clip")
        grid = np.full(shape, np.nan, np.float32)
        grid[rows, places, first if joints is None else joints] = values
        seen, when = np.full(shape[:2], -1), np.full(len(grid), np.nan)
        seen[rows, places] = first if tracks is None else tracks
        when[rows] = np.nan if times is None else times
        return Grid(
            grid.reshape(*shape[:2], -1), None if frames is None else every_frame,
            None if times is None else when, seen,
        )  # fmt: skip


def seconds_of(times: np.ndarray | None) -> np.ndarray | None:
    """From the first. Units of time lie a thousandfold apart, so the step tells which it is."""
    steps = np.diff([] if times is None else times[:1000])
    if times is None or not (steps > 0).any() or (step := np.median(steps[steps > 0])) == 1:
        return None  # Steps of 1 only count the frames.
    unit = next((unit for unit in (1, 1e-3, 1e-6, 1e-9) if step * unit < 1), None)
    return None if unit is None else (times.astype(float) - times[0]) * unit


def rate_of(seconds: np.ndarray | None) -> float | None:
    return (
        round((len(seconds) - 1) / float(seconds[-1]), 3)
        if seconds is not None and seconds[-1] > 0
        else None
    )
