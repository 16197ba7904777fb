"""What PyTorch, ONNX Runtime and TensorRT have in common."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import numpy as np

from simba.storage.card import Card

LARGEST_BATCH = 256

Pending = Callable[[], np.ndarray]
"""Waits for a batch's logits, as (clips, streams, classes)."""


class Runtime(Protocol):
    card: Card
    batch_size: int
    depth: int
    """How many batches may be under way at once."""

    def submit(self, batch: np.ndarray, brief: bool = False) -> Pending:
        """Starts on sampled clips. `brief` means that the job is not worth compiling for."""


def clips_that_fit(card: Card, values: int) -> int:
    """The largest power of two whose widest activation has at most this many values."""
    fitting = values // card.activation_values
    return min(LARGEST_BATCH, 2 ** max(0, fitting.bit_length() - 1))


def run_ahead(
    runtime: Runtime, batches: Iterable[Any], brief: bool = False
) -> Iterator[np.ndarray]:
    """Gives each batch's logits in order. The next batch is read while this one is computed."""
    pending: deque[Pending] = deque()
    for batch in batches:
        if len(pending) == runtime.depth:
            yield pending.popleft()()
        pending.append(runtime.submit(batch, brief))
    while pending:
        yield pending.popleft()()


def logits_of(runtime: Runtime, clips: np.ndarray) -> np.ndarray:
    size = runtime.batch_size
    batches = (clips[start : start + size] for start in range(0, len(clips), size))
    return np.concatenate(list(run_ahead(runtime, batches)))
