"""Divides a batch into pieces, each with its own norm statistics, and the pieces among ranks.

The pieces follow from the settings alone, so a result does not depend on the number of ranks.
"""

import math
from itertools import accumulate, pairwise
from typing import NamedTuple

from simba.settings import TrainSettings


def even_parts(total: int, count: int) -> list[range]:
    """Divides `range(total)` in order. The first parts are longer by one, where they must be."""
    sizes = (total // count + (part < total % count) for part in range(count))
    return [range(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def pieces_of(train: TrainSettings) -> list[range]:
    """Each piece's clips, by their places in the batch."""
    by_size = math.ceil(train.batch_size / (train.piece_size or train.batch_size))
    return even_parts(train.batch_size, max(train.accumulate, by_size))


def ranks_per_piece(train: TrainSettings, ranks: int) -> int:
    return max(1, ranks // len(pieces_of(train)))


def usable_ranks(train: TrainSettings, available: int) -> int:
    """Ranks take whole pieces. More ranks than pieces must divide every piece equally."""
    pieces = pieces_of(train)
    if available <= len(pieces):
        return available
    common = math.gcd(*map(len, pieces))
    return len(pieces) * max(n for n in range(1, available // len(pieces) + 1) if common % n == 0)


class Share(NamedTuple):
    """One rank's part of each batch."""

    clips: slice
    sizes: list[int]
    """How many of these clips are in each of its pieces."""
    pieces_before: int
    pieces_after: int
    ranks_per_piece: int

    @classmethod
    def of(cls, train: TrainSettings, rank: int, ranks: int) -> "Share":
        pieces, sharing = pieces_of(train), ranks_per_piece(train, ranks)
        own = even_parts(len(pieces), ranks // sharing)[rank // sharing]
        sizes = [len(pieces[number]) // sharing for number in own]
        start = pieces[own.start].start + rank % sharing * sizes[0]
        return cls(
            slice(start, start + sum(sizes)), sizes, own.start, len(pieces) - own.stop, sharing
        )
