"""Simba: skeleton action recognition.

model = simba.load("runs/demo")
probabilities = model.predict([clip.keypoints for clip in simba.read("clips.zip")])
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from simba.errors import SimbaError

if TYPE_CHECKING:
    from simba.data.sources import read
    from simba.deploy.model import load

__version__ = "0.4.0"
__all__ = ["SimbaError", "load", "read"]

_HOMES = {"load": "simba.deploy.model", "read": "simba.data.sources"}


def __getattr__(name: str) -> Any:
    # Importing on first use keeps `simba --help` quick.
    if name not in _HOMES:
        raise AttributeError(f"module 'simba' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
