"""A network and its card as one `.safetensors` file."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor, nn

from simba import checksum
from simba.errors import SimbaError
from simba.files import atomic_path
from simba.models.architecture import parts_of
from simba.models.creating import create_model
from simba.models.registry import keywords_for
from simba.storage.card import CHECKSUM_KEY, METADATA_KEY, Card
from simba.storage.reading import StoredFile

OPTIMIZER_PREFIX = "optimizer."


def build_network(card: Card, derives_stream: bool = True) -> nn.Module:
    signature, parts = card.signature, 1 if derives_stream else len(parts_of(card.streams[0]))
    return create_model(
        card.model.kind, layout=signature.layout, persons=signature.persons,
        coordinates=signature.coordinates * parts, classes=len(card.classes),
        stream=card.streams[0] if derives_stream else None, **keywords_for(card.model),
    )  # fmt: skip


def save_tensors(path: Path, tensors: dict[str, Tensor], card: Card, **metadata: str) -> None:
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata |= {METADATA_KEY: card.model_dump_json(), CHECKSUM_KEY: checksum.PLACEHOLDER}
    with atomic_path(path) as partial:
        save_file(on_cpu, partial, metadata)
        checksum.seal(partial)


def tensors_of(file: StoredFile) -> dict[str, Tensor]:
    try:
        return load(file.content)
    except SafetensorError as error:
        raise SimbaError(f"{file.path} is damaged ({error}).") from None


def without_optimizer(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: x for name, x in tensors.items() if not name.startswith(OPTIMIZER_PREFIX)}


def load_weights(network: nn.Module, tensors: dict[str, Tensor], origin: Path) -> None:
    try:
        network.load_state_dict(without_optimizer(tensors))
    except RuntimeError as error:
        raise SimbaError(
            f"The weights of {origin} do not fit {type(network).__name__}. Has its code changed "
            f"since it was trained? {' '.join(str(error).split()[5:40])}"
        ) from None


def network_of(file: StoredFile, derives_stream: bool = True) -> nn.Module:
    """Of a model or a checkpoint, in fp32 and in evaluation mode."""
    with torch.random.fork_rng(devices=[]):  # Loading leaves the caller's random numbers alone.
        network = build_network(file.card, derives_stream)
    load_weights(network, tensors_of(file), file.path)
    return network.eval()
