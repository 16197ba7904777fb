"""Turns takes into clips: one layout for all of them, and their classes."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from simba.data import geometry
from simba.data.choosing import WORST_MISFIT, choose, contradicted
from simba.data.clips import (
    MAX_PERSONS,
    Clip,
    Signature,
    at_most,
    counted,
    name_key,
    natural_key,
    normalisation_of,
)
from simba.data.description import needs_describing
from simba.data.interpretations import Reading, Way, read_as, readings
from simba.data.joint_names import built_in_named, places_in, plain_names
from simba.data.labels import labelled
from simba.data.pending import Job, Options, PendingClips, nothing_usable, sentence
from simba.data.takes import Form, Grid, Take, rate_of, seconds_of
from simba.errors import SimbaError
from simba.layouts import DERIVED, LAYOUTS, MAX_JOINTS, Layout

log = logging.getLogger(__name__)

TAKES_SURVEYED = 32
FRAMES_SURVEYED = 2**12
MOST_NOTES = 12


def _grid_of(take: Take, options: Options) -> Grid:
    grid = take.load()
    if not take.passers_by:
        return grid
    most = options.persons or (options.model.persons if options.model else take.persons)
    return Grid(grid.values[:, :most], grid.frames, grid.times)


def _named(form: Form, options: Options) -> Form:
    names = options.description.joints
    return replace(form, names=names, joints=len(names), layout=None) if names else form


def _joints_without_layout(form: Form, options: Options) -> tuple[str, ...]:
    """The joints whose bones have to be measured, if any."""
    if options.wanted_layout:
        return ()
    if not options.derive:
        counts = [len(layout.joints) for layout in LAYOUTS.values()]
        is_named = form.names and not form.layout and not built_in_named(form.names)
        if not is_named and not (form.counted and all(form.counted % n for n in counts)):
            return ()
    count = (
        form.joints or form.counted or (options.columns and form.width // len(options.columns)) or 0
    )
    if not 2 <= count <= MAX_JOINTS:
        raise SimbaError(f"needs --columns, and 2 to {MAX_JOINTS:,} joints, to derive a layout")
    return plain_names(form.names) if form.names else tuple(map(str, range(count)))


def _survey(name: str, takes: Sequence[Take], options: Options) -> tuple[list[Reading], list[str]]:
    """Some of the takes, all read in one way; or else why none can be."""
    sample = at_most(TAKES_SURVEYED, takes)
    form = Counter(take.form for take in sample).most_common(1)[0][0]
    name = takes[0].origin if len(takes) == 1 else name
    try:
        if joints := _joints_without_layout(form, options):
            unmeasured = Layout(name=DERIVED, joints=joints, parents=(0,) * len(joints))
            options = replace(options, layout=unmeasured)
        found, reasons = [], []
        for take in sample:
            try:
                grid = _grid_of(take, options)
                if take.form.joints:
                    grid = Grid(grid.values[:FRAMES_SURVEYED])
                found.append(readings(grid, take.form, options))
            except SimbaError as error:
                reasons.append(f"{take.origin} {error}")
        if not found:
            return [], reasons
        chosen = choose(found, form, options)
    except SimbaError as error:
        raise SimbaError(sentence(f"{name} {error}")) from None
    layout, poses = chosen[0].way.layout, [reading.poses() for reading in chosen]
    if joints:
        layout = geometry.derived_layout(poses, joints)
    elif layout.name in LAYOUTS and not options.model:
        layout = layout.model_copy(update={"up": geometry.up_of(poses, layout.joints) or layout.up})
    return [reading._replace(way=reading.way._replace(layout=layout)) for reading in chosen], []


def _persons_in(take: Take, way: Way) -> int:
    joints = take.form.joints or len(way.layout.joints)
    return take.persons * max(1, take.form.width // (joints * len(way.columns)))


def _signature(
    name: str, takes: Sequence[Take], surveyed: list[Reading], options: Options
) -> Signature:
    way, model = surveyed[0].way, options.model
    found = Counter(normalisation_of(r.filled()) for r in surveyed)
    stated = takes[0].form.normalisation
    normalisation = stated or next((kind for kind, _ in found.most_common() if kind), None)
    if model:
        unknown = normalisation == "raw" and model.normalisation == "scaled to the image"
        if normalisation is None or unknown:
            return model
        return model.model_copy(update={"normalisation": normalisation})
    # A file of another width will be skipped, and must not add persons.
    size = len(way.layout.joints) * len(way.columns)
    counts = [_persons_in(t, way) for t in takes if t.form.joints or t.form.width % size < size / 4]
    values = {
        "layout": way.layout,
        "persons": options.persons or max((n for n in counts if n <= MAX_PERSONS), default=1),
        "coordinates": way.coordinates,
        "normalisation": normalisation or "raw",
    }
    return Signature.parse(values, name)


class _Reader:
    def __init__(self, way: Way, signature: Signature, options: Options) -> None:
        self.way, self.signature = way, signature
        self.options = replace(options, model=signature, layout=options.layout and way.layout)

    def reading(self, take: Take, check_bones: bool = False) -> tuple[Reading, Grid]:
        """In the way of the others if it can be, and otherwise in its own."""
        grid, form, options = _grid_of(take, self.options), take.form, self.options
        reading = read_as(grid, form, self.way, options)
        check_bones &= options.description.check and self.way.layout.name in LAYOUTS
        if not reading or (check_bones and (reading.misfit() or 0) > WORST_MISFIT):
            (reading,) = choose([readings(grid, form, options)], form, options)
            if check_bones and (reading.misfit() or 0) > WORST_MISFIT:
                raise contradicted([reading.way], form)
        return reading, grid

    def clip(self, take: Take, label: int | None, check_bones: bool) -> Clip:
        reading, grid = self.reading(take, check_bones)
        keypoints = reading.keypoints(self.signature)
        if self.options.description.check and not take.form.is_a_motion:
            _check_is_a_motion(keypoints)
        fps, has_times = self.options.fps, len(grid.values) == len(keypoints)
        seconds = seconds_of(grid.times) if has_times and not fps else None
        return Clip(
            take.name, label, keypoints, take.splits, take.tags, fps or rate_of(seconds),
            take.person, take.actions, seconds,
        )  # fmt: skip

    def whole(self, take: Take) -> tuple[Form, Grid]:
        """With its edges trimmed and a row for each frame, so that it can be cut."""
        (way, values, frames, _), grid = self.reading(take, check_bones=True)
        size = values[0, 0].size
        form = Form(
            size, (way.columns,), len(way.layout.joints), way.layout.joints, is_a_motion=True
        )
        times = None if way.order == "rows" else grid.times
        return form, Grid(values.reshape(len(values), -1, size), frames, times)


def _check_is_a_motion(keypoints: np.ndarray) -> None:
    if geometry.are_unrelated(keypoints[:, 0]):
        raise needs_describing(
            "has rows that do not follow on from each other: they are unrelated stills, several "
            "persons, or frames out of order. Simba needs the frames of a video. If a column "
            "tells them apart, name it; if they are one motion, set `check` to false",
            {"clip": [], "frame": [], "person": [], "check": True},
        )
    first = keypoints[0]
    if len(first) > 2 and first.any((1, 2)).all() and geometry.are_one_motion(first):
        raise needs_describing(
            f"would be {len(first)} persons in one place, so it probably holds many clips",
            {"axes": ["clip", "frame", "joint", "value"]},
        )


def _one_person(take: Take, person: int, width: int, whole: bool) -> Grid:
    """Unless `whole`, from when they appear to when they leave."""
    grid = take.load()
    if grid.tracks is None or take.persons == 1:
        return grid._replace(
            values=grid.values.reshape(len(grid.values), -1, width)[:, person, None]
        )
    frames, places = np.nonzero(grid.tracks == person)
    values = np.full((len(grid.values), 1, width), np.nan, np.float32)
    values[frames, 0] = grid.values[frames, places]
    rows = slice(None) if whole or not len(frames) else slice(frames[0], frames[-1] + 1)
    return Grid(values[rows], *(own if own is None else own[rows] for own in grid[1:3]))


def _each_person(take: Take, whole: bool) -> list[Take]:
    form = take.form
    width = form.joints * len(form.columns[0]) if form.joints else form.width
    if (count := take.persons * form.width // width) == 1 or take.persons not in (1, count):
        return [take]
    names = take.people if take.persons > 1 and take.people else map(str, range(count))
    one = replace(take, form=replace(form, width=width), persons=1, people=())
    return [
        replace(one, load=partial(_one_person, take, number, width, whole), person=name)
        for number, name in enumerate(names)
    ]


def _notes(takes: Sequence[Take], surveyed: list[Reading], options: Options) -> list[str]:
    way, forms = surveyed[0].way, list(dict.fromkeys(take.form for take in takes))
    misfits = [value for value in map(Reading.misfit, surveyed) if value is not None]
    by = "by name" if forms[0].names and surveyed[0].vouched else "by their order"
    notes = [f"The joints are {way}, {by}."]
    if way.layout.name == DERIVED and not options.model:
        notes = ["The joints fit no built-in layout, so their bones were derived from the data."]
    elif misfits and np.median(misfits) > WORST_MISFIT:
        notes.append(f"The bones of {way.layout.name} are far longer than they need be: check it.")
        log.warning("%s", notes[-1])
    if way.layout.up != LAYOUTS.get(way.layout.name, way.layout).up:
        notes.append(f"The bodies stand with {way.layout.up} up.")
    if forms[0].names and surveyed[0].vouched:
        used = places_in(forms[0].names, way.layout, forms[0].sparse) or ()
        if others := [name for n, name in enumerate(forms[0].names) if n not in used]:
            notes.append(f"Unused: {counted(len(others), 'point')}, such as {others[0]}.")
    if forms[0].bare and (spare := forms[0].width % (len(way.layout.joints) * len(way.columns))):
        notes += [f"Unused: {counted(spare, 'column')} at the edges, empty or counting."] * (
            way.order != "rows"
        )
    return [*notes, *dict.fromkeys(note for form in forms for note in form.notes)][:MOST_NOTES]


def _classes(labels: Iterable[str | None], known: Sequence[str]) -> dict[str, str]:
    """`Wave` in one place and `wave` in another are one class."""
    spellings = dict[str, str]()
    for label in (*known, *sorted(dict.fromkeys(filter(None, labels)), key=natural_key)):
        spellings.setdefault(name_key(label), label)
    return {key: unicodedata.normalize("NFC", name) for key, name in spellings.items()}


def assemble(
    name: str, takes: Sequence[Take], options: Options, skipped: Sequence[str] = (),
    classes: Sequence[str] = (),
) -> PendingClips:  # fmt: skip
    """`classes` fixes the order of those that it has."""
    if options.model and options.layout and not options.layout.same_skeleton(options.model.layout):
        raise SimbaError(
            f"{name} has the layout {options.layout}, but the model {options.model.layout}."
        )
    if options.description.joints:
        takes = [replace(take, form=_named(take.form, options)) for take in takes]
    if options.each_person and options.model and options.model.persons == 1 and not options.persons:
        takes = [own for take in takes for own in _each_person(take, options.untrimmed)]
    surveyed, reasons = _survey(name, takes, options) if takes else ([], [])
    if not surveyed:
        raise nothing_usable(name, [*reasons, *skipped])
    signature, notes = _signature(name, takes, surveyed, options), _notes(takes, surveyed, options)
    reader, skipped = _Reader(surveyed[0].way, signature, options), list(skipped)
    if options.labels:
        takes, classes = labelled(takes, options, reader.whole, skipped, notes), ()
    names = _classes((take.label for take in takes), classes)
    labels, checked, jobs = {key: label for label, key in enumerate(names)}, set(), []
    for take in takes:
        file = take.origin.partition(": ")[0]  # The clips of one file share their joints' order.
        label = labels.get(name_key(take.label or ""))
        jobs.append(Job(take.origin, partial(reader.clip, take, label, file not in checked)))
        checked.add(file)
    by_person = any(take.person for take in takes)
    return PendingClips(
        name, signature, list(names.values()), jobs, len(jobs), skipped, notes, by_person,
        threaded=False, relabelled=options.labels is not None,
    )  # fmt: skip
