"""What the files of other code bases have in common: they name neither layout nor classes."""

from collections.abc import Iterable, Sequence

from simba.data.pending import Options
from simba.data.readers import ntu
from simba.errors import SimbaError
from simba.layouts import LAYOUTS, Layout

MAX_CLASSES = 100_000
_CUSTOMARY = {
    (17, 2): "coco17",
    (18, 2): "openpose18",
    (25, 2): "body25",
    (20, 3): "kinect_v1",
    (25, 3): "kinect_v2",
    (33, 2): "mediapipe33",
    (33, 3): "mediapipe33",
}


def layout_for(origin: object, joints: int, coordinates: int, options: Options) -> Layout:
    candidates = (
        options.layout,
        LAYOUTS.get(_CUSTOMARY.get((joints, coordinates), "")),
        options.model and options.model.layout,
    )
    layout = next(filter(None, candidates), None)
    if not layout or len(layout.joints) != joints:
        raise SimbaError(
            f"{origin} has {joints} joints in {coordinates}D, which does not fit "
            f"{layout or 'a customary layout'}. Give its layout with --layout or data.layout."
        )
    return layout


def classes_for(
    origin: object, names: Iterable[str], labels: Iterable[int | None]
) -> Sequence[str]:
    """NTU's class names where the clips are NTU's; otherwise each label is its own name."""
    pairs = [(name, n) for name, n in zip(names, labels, strict=True) if n is not None]
    last = max((label for _, label in pairs), default=-1)
    if last >= MAX_CLASSES:
        raise SimbaError(f"{origin} has the label {last}; the limit is {MAX_CLASSES - 1}.")
    matches = ((ntu.NAME.search(name), label) for name, label in pairs)
    if 0 <= last < len(ntu.CLASSES) and all(m and int(m[4]) == n + 1 for m, n in matches):
        return ntu.classes_up_to(last)
    return [str(label) for label in range(last + 1)]


def label_from(value: object) -> int | None:
    """Unlabelled clips are marked with '', None or -1."""
    if value is None or str(value) in ("", "-1"):
        return None
    if not str(value).isdecimal():
        raise ValueError(f"the label {value!r} is not a class number")
    return int(str(value))
