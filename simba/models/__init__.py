"""The networks, readable against the paper. These are the parts to build your own from."""

from importlib import import_module
from typing import Any

_HOMES = {
    "simba.models.simba": ("Simba", "Layer"),
    "simba.models.network": ("SkeletonNetwork",),
    "simba.models.blocks": (
        "SpatialShift",
        "TemporalShift",
        "PartitionGate",
        "Pointwise",
        "Shortcut",
    ),
    "simba.models.mamba": ("IntermediateMamba", "Mamba"),
    "simba.ops.norm": ("BatchNorm",),
}


def __getattr__(name: str) -> Any:
    # On first use, because runtimes that need no torch read `architecture`.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'simba.models' has no attribute {name!r}")
