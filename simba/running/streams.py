"""Trains the streams that were assigned to this process."""

import gc
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import torch

from simba.data.dataset import Dataset
from simba.models.architecture import STREAM_NAMES, STREAMS, Stream
from simba.running.fine_tuning import Pretrained
from simba.settings import Config
from simba.storage.card import Card
from simba.storage.weights import build_network
from simba.training.batches import Batches, Clips
from simba.training.launchers import EngineFactory
from simba.training.loop import StreamTrainer
from simba.training.ranks import Ranks
from simba.training.seeding import seeded
from simba.training.stopping import EARLY_ENDS, raise_the_cause, stop_file_exists

MEMORY_MARGIN = 1.5  # A stream needs more while it captures its graph than afterwards.


@dataclass(frozen=True)
class Run:
    """All that a process needs to train any stream."""

    out: Path
    config: Config
    card: Card
    dataset: Dataset
    clips: Clips
    pretrained: Pretrained | None
    make_engine: EngineFactory

    def trainer(self, stream: Stream, ranks: Ranks, batches: Batches) -> StreamTrainer:
        card = self.card.for_streams(stream)
        with seeded(batches.seed * len(STREAMS) + STREAM_NAMES.index(stream), torch.device("cpu")):
            network = build_network(card)
            if self.pretrained:
                self.pretrained.initialise(network, card)
        folder = self.out / stream
        return StreamTrainer(folder, card, self.config, ranks, batches, network, self.make_engine)


def free_bytes(device: torch.device) -> int:
    """Of a GPU. A CPU gains nothing from streams that take turns, so it reports no room."""
    if device.type != "cuda":
        return 0
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def train_streams(
    run: Run, streams: Sequence[Stream], ranks: Ranks, asked_to_stop: Callable[[], bool],
    line: int = 0,
) -> None:  # fmt: skip
    """One batch leaves a GPU partly idle, so as many streams as fit take their steps in turn.

    Each has a queue of its own on the device. `line` places the progress bar.
    """
    backend, problems = torch.get_device_module(ranks.device), list[Exception]()
    batches = Batches(run.dataset, run.clips, run.card, ranks)

    def stop_requested() -> bool:
        return bool(problems) or asked_to_stop() or stop_file_exists()

    def steps_of(stream: Stream) -> Generator[bool]:
        yield from run.trainer(stream, ranks, batches).steps(stop_requested, line)

    def advance(steps: Generator[bool], queue: torch.cuda.Stream) -> None:
        try:
            with backend.stream(queue):
                if next(steps, False):
                    running.append((steps, queue))
        except EARLY_ENDS as problem:
            problems.append(problem)

    waiting, running = deque(streams), deque[tuple[Generator[bool], torch.cuda.Stream]]()
    with ExitStack() as started:
        while waiting and not problems:
            free = free_bytes(ranks.device)
            while waiting and not problems:
                steps = started.enter_context(closing(steps_of(waiting.popleft())))
                advance(steps, backend.Stream())
                before, free = free, free_bytes(ranks.device)
                if free <= MEMORY_MARGIN * (before - free):
                    break
            while running:
                advance(*running.popleft())
    raise_the_cause(problems)
