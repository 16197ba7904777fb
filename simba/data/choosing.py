"""Chooses among the possible readings of some clips, by their bones."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from simba.data.clips import counted
from simba.data.description import needs_describing
from simba.data.interpretations import Reading, Way, starting_point
from simba.data.pending import Options
from simba.data.takes import Form
from simba.errors import SimbaError
from simba.layouts import LAYOUTS, Layout

WORST_MISFIT = 0.5  # Right layouts measure up to 0.4, and joints in another order 0.5 to 1.5.
_CUSTOMARY = {(17, 2): "coco17", (25, 2): "body25", (25, 3): "kinect_v2"}


def _median_misfit(found: Sequence[Reading]) -> float | None:
    measured = [value for value in map(Reading.misfit, found) if value is not None]
    return float(np.median(measured)) if 2 * len(measured) >= len(found) else None


def _better_layout(found: Sequence[Reading], own: float) -> Layout | None:
    """A near relative of the layout that was asked for, which the bones prefer."""
    for layout in LAYOUTS.values():
        if len(layout.joints) == len(found[0].way.layout.joints):
            other = _median_misfit([r._replace(way=r.way._replace(layout=layout)) for r in found])
            if other is not None and other < min(WORST_MISFIT, (own - 0.1) / 2):
                return layout
    return None


def contradicted(ways: Sequence[Way], form: Form, better: Layout | None = None) -> SimbaError:
    cause = f"does not have the bones of {' or '.join(map(str, ways))}"
    if better:
        return SimbaError(f"{cause}, but those of {better.name}. Give --layout {better.name}")
    return needs_describing(
        f"{cause}: its joints are in another order, or other numbers are among them. Give "
        "--layout FILE.yaml or --layout derive, or set `check` to false if that reading is right",
        starting_point(form) | {"check": True},
    )


def _ambiguous(found: dict[Way, list[Reading]], form: Form) -> SimbaError:
    ways = (f"{counted(own[0].values.shape[1], 'person')} of {way}" for way, own in found.items())
    cause = (
        f"can be read in several ways: {'; '.join(ways)}. Say which with --layout, --persons and "
        "--columns (data.layout and so on in training)"
    )
    if form.joints:
        return SimbaError(cause)
    return needs_describing(f"{cause}. It may also hold other numbers", starting_point(form))


def choose(clips: Sequence[Sequence[Reading]], form: Form, options: Options) -> list[Reading]:
    """The clips in the one way that most of them allow, and that their bones agree with."""
    found: dict[Way, list[Reading]] = defaultdict(list)
    for reading in (reading for own in clips for reading in own):
        found[reading.way].append(reading)
    most = max(map(len, found.values()))
    ways = [way for way in found if len(found[way]) == most]
    full = [w for w in ways if max(r.values.shape[1] for r in found[w]) == options.persons]
    ways = full or ways
    misfits = {way: _median_misfit(found[way]) for way in ways}
    measured = {way: value for way, value in misfits.items() if value is not None}
    best, told = min(measured.values(), default=np.inf), options.wanted_layout
    # A layout of the user's own may have any bones.
    strict = options.description.check and (not told or told.name in LAYOUTS)
    if best <= WORST_MISFIT:
        first = min(measured, key=lambda way: measured[way])
        # A confidence that is taken for a depth leaves the bones much as they are.
        alike = [w for w in measured if (w.layout, len(w.columns), w.order)
                 == (first.layout, len(first.columns), first.order)]  # fmt: skip
        ways = [
            way
            for way, value in measured.items()
            if value <= (WORST_MISFIT if way in alike else 1.3 * best + 0.01)
        ]
    else:
        ways = [way for way in ways if way.order == "joints" or (told and way.order == "rows")]
        if not ways or (strict and any(way in measured for way in ways)):
            shown = ways or list(misfits)
            raise contradicted(shown, form, _better_layout(found[shown[0]], np.inf))
        if form.joints and not told:
            usual = [
                w for w in ways if _CUSTOMARY.get((form.joints, w.coordinates)) == w.layout.name
            ]
            ways = [way for way in ways if way.layout in [own.layout for own in usual]] or ways
    if len(ways) > 1:
        raise _ambiguous({way: found[way] for way in ways}, form)
    (way,) = ways
    if (
        strict
        and told
        and measured.get(way)
        and (better := _better_layout(found[way], measured[way]))
    ):
        raise contradicted(ways, form, better)
    return found[way]
