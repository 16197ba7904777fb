"""The error that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class SimbaError(Exception):
    """A mistake that the user can mend. The message names the file or key, cause and remedy."""


def suggestion(word: str, known: Iterable[str]) -> str:
    options = list(known)
    nearest = get_close_matches(word, options, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(options)}."
