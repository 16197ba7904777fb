"""Trains several streams at once on one GPU, which one small batch would leave mostly idle."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, closing

import torch

from simba.card import Card
from simba.training.loop import StreamTrainer
from simba.training.stopping import StoppedError, stop_requests

BYTES_PER_VALUE = 100  # A generous bound on what a layer keeps for each value of its input.
BYTES_PER_STREAM = 2**30  # For the weights, the optimiser and the libraries' workspaces.


def activation_bytes(card: Card) -> int:
    clips = card.train.batch_size // card.train.accumulate
    return BYTES_PER_VALUE * card.activation_values * card.model.layers * clips


def streams_at_once(card: Card, device: torch.device) -> int:
    return max(1, torch.cuda.mem_get_info(device)[0] // (activation_bytes(card) + BYTES_PER_STREAM))


def train_together(trainers: Sequence[StreamTrainer], device: torch.device) -> None:
    """The trainers take a step in turn, each on a queue of its own, so their kernels overlap."""
    backend, stopped = torch.get_device_module(device), []
    backend.synchronize()
    with stop_requests() as stop_requested, ExitStack() as stack:
        turns = deque(
            (
                stack.enter_context(closing(trainer.steps(stop_requested))),
                backend.Stream() if len(trainers) > 1 else backend.current_stream(),
            )
            for trainer in trainers
        )
        while turns:
            steps, queue = turn = turns.popleft()
            try:
                with backend.stream(queue):
                    if next(steps, False):
                        turns.append(turn)
            except StoppedError as stop:  # The others must reach their checkpoints too.
                stopped.append(str(stop))
    if stopped:
        raise StoppedError(" ".join(stopped))
