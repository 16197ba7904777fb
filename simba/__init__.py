"""Simba: skeleton action recognition.

results = simba.train("custom", "data.path=clips", "out=runs/mine")
probabilities = simba.load("runs/mine").predict(simba.read("new_clips.zip"))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from simba.errors import SimbaError
from simba.version import __version__ as __version__

if TYPE_CHECKING:
    from simba.api import export, load_network, train
    from simba.data.opening import read
    from simba.models.creating import create_model
    from simba.models.registry import register
    from simba.process import keep_freed_memory
    from simba.scoring.model import load

__all__ = [
    "SimbaError", "create_model", "export", "keep_freed_memory", "load", "load_network", "read",
    "register", "train",
]  # fmt: skip

_HOMES = {
    "create_model": "simba.models.creating",
    "export": "simba.api",
    "keep_freed_memory": "simba.process",
    "load": "simba.scoring.model",
    "load_network": "simba.api",
    "read": "simba.data.opening",
    "register": "simba.models.registry",
    "train": "simba.api",
}


def __getattr__(name: str) -> Any:
    # Importing on first use keeps `simba --help` quick.
    if name not in _HOMES:
        raise AttributeError(f"module 'simba' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
