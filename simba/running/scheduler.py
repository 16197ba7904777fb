"""Decides which ranks train which streams, under every launcher and on a single machine."""

from collections.abc import Sequence
from typing import NamedTuple

from simba.models.architecture import Stream
from simba.settings import TrainSettings
from simba.training.pieces import even_parts, usable_ranks


class Assignment(NamedTuple):
    streams: tuple[Stream, ...]
    ranks: range


def assign(
    streams: Sequence[Stream], unfinished: Sequence[Stream], ranks: int, train: TrainSettings
) -> list[Assignment]:
    """Streams need no communication, so each gets a rank before any gets a second.

    A finished stream's ranks go to no other, so that a resumed run rounds as the first did.
    """
    if ranks <= len(streams):
        needed = range(min(ranks, len(unfinished)))
        return [Assignment(tuple(unfinished[r::ranks]), range(r, r + 1)) for r in needed]
    return [
        Assignment((stream,), part[: usable_ranks(train, len(part))])
        for stream, part in zip(streams, even_parts(ranks, len(streams)), strict=True)
        if stream in unfinished
    ]


def describe_assignment(assignment: Assignment) -> str:
    streams, ranks = assignment
    where = f"rank {ranks[0]}" if len(ranks) == 1 else f"ranks {ranks[0]} to {ranks[-1]}"
    return f"{' and '.join(streams)} on {where}"
