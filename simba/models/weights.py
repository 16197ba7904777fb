"""A network and its card as one `.safetensors` file."""

from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor

from simba.card import METADATA_KEY, Card, open_tensors
from simba.errors import SimbaError
from simba.files import write_atomically
from simba.models.network import Simba

OPTIMIZER_PREFIX = "optimizer."


def build_network(card: Card) -> Simba:
    signature = card.signature
    if card.model.gate and not signature.layout.parts:
        raise SimbaError(f"model.gate needs `parts` in the layout {signature.layout.name}.")
    return Simba(
        card.model,
        stream=card.streams[0],
        parents=signature.layout.parents,
        parts=signature.layout.parts,
        persons=signature.persons,
        coordinates=signature.coordinates,
        classes=len(card.classes),
    )


def save_tensors(path: Path, tensors: dict[str, Tensor], card: Card, **metadata: str) -> None:
    on_cpu = {name: tensor.detach().cpu() for name, tensor in tensors.items()}
    write_atomically(path, save(on_cpu, {METADATA_KEY: card.model_dump_json(), **metadata}))


def read_weights(path: Path) -> dict[str, Tensor]:
    """Of a model or of a checkpoint."""
    with open_tensors(path, "pt") as file:
        names = file.keys()
        return {k: file.get_tensor(k) for k in names if not k.startswith(OPTIMIZER_PREFIX)}


def load_network(path: Path, card: Card) -> Simba:
    """In fp32 and in evaluation mode."""
    with torch.random.fork_rng(devices=[]):  # Loading leaves the caller's random numbers alone.
        network = build_network(card)
    try:
        network.load_state_dict(read_weights(path))
    except RuntimeError:
        raise SimbaError(f"{path} is damaged: its weights do not fit its description.") from None
    return network.eval().requires_grad_(False)
