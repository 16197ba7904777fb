"""What the files of other code bases have in common: they number their classes."""

from collections.abc import Sequence
from dataclasses import replace

from simba.data.assembling import assemble
from simba.data.pending import Options, PendingClips
from simba.data.readers import ntu
from simba.data.takes import Take
from simba.errors import SimbaError

MAX_CLASSES = 100_000


def _classes_for(origin: str, takes: Sequence[Take]) -> Sequence[str]:
    """NTU's class names where the clips are NTU's; otherwise each label is its own name."""
    pairs = [(take.name, int(take.label)) for take in takes if take.label]
    last = max((label for _, label in pairs), default=-1)
    if last >= MAX_CLASSES:
        raise SimbaError(f"{origin} has the label {last}; the limit is {MAX_CLASSES - 1}.")
    matches = ((ntu.NAME.search(name), label) for name, label in pairs)
    if 0 <= last < len(ntu.CLASSES) and all(m and int(m[4]) == n + 1 for m, n in matches):
        return ntu.classes_up_to(last)
    return [str(label) for label in range(last + 1)]


def numbered_source(
    origin: str, takes: Sequence[Take], options: Options, skipped: Sequence[str] = ()
) -> PendingClips:
    classes = _classes_for(origin, takes)
    takes = [replace(take, label=take.label and classes[int(take.label)]) for take in takes]
    return assemble(origin, takes, options, skipped, classes)


def label_from(value: object) -> str | None:
    """Unlabelled clips are marked with '', None or -1."""
    if value is None or str(value) in ("", "-1"):
        return None
    if not str(value).isdecimal():
        raise ValueError(f"the label {value!r} is not a class number")
    return str(value)
