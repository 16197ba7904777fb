"""The error that users see."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class SimbaError(Exception):
    """A mistake that the user can mend. The message names the file or key, cause and remedy."""


def suggestion(word: str, known: Iterable[str]) -> str:
    options = list(known)
    nearest = get_close_matches(word, options, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(options)}."


def require(module: str, extra: str) -> Any:
    """Imports an optional dependency."""
    try:
        return import_module(module)
    except ImportError as error:
        raise SimbaError(
            f"This needs {module} ({error}). In Simba's folder, run: pip install '.[{extra}]'"
        ) from None
