"""Streams onto ranks, and a batch's pieces onto a stream's ranks."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from simba import SimbaError
from simba.models.architecture import STREAMS
from simba.running.config import load_config
from simba.running.scheduler import assign
from simba.settings import TrainSettings
from simba.training.pieces import Share, pieces_of, usable_ranks

SETTINGS = st.builds(
    TrainSettings,
    batch_size=st.integers(3, 70),
    accumulate=st.integers(1, 3),
    piece_size=st.none() | st.integers(1, 20),
)
NTU = load_config(["ntu60_xsub"]).train


@given(count=st.integers(1, 4), done=st.integers(0, 4), ranks=st.integers(1, 70), train=SETTINGS)
def test_each_unfinished_stream_gets_ranks_of_its_own(count, done, ranks, train):
    streams, unfinished = STREAMS[:count], STREAMS[done:count]
    assignments = assign(streams, unfinished, ranks, train)
    assert sorted(s for own, _ in assignments for s in own) == sorted(unfinished)
    used = [rank for _, members in assignments for rank in members]
    assert len(set(used)) == len(used) and set(used) <= set(range(ranks))
    assert len(assignments) == min(ranks, len(unfinished))
    assert all(len(members) == usable_ranks(train, len(members)) for _, members in assignments)


@pytest.mark.parametrize(
    ("ranks", "each"),
    [(4, [1] * 4), (6, [2, 2, 1, 1]), (12, [3] * 4), (24, [4] * 4), (64, [16] * 4)],
)
def test_ntu_uses_the_ranks_that_it_can(ranks, each):
    assert [len(members) for _, members in assign(STREAMS, STREAMS, ranks, NTU)] == each


@given(train=SETTINGS, available=st.integers(1, 40))
@example(train=NTU, available=8)
def test_shares_cover_the_batch_in_order_and_keep_to_its_pieces(train, available):
    pieces, ranks = pieces_of(train), usable_ranks(train, available)
    assert len(pieces) >= train.accumulate and min(available, len(pieces)) <= ranks <= available
    assert max(map(len, pieces)) <= (train.piece_size or train.batch_size)
    places, found = range(train.batch_size), [[] for _ in pieces]
    for rank in range(ranks):
        share = Share.of(train, rank, ranks)
        assert share.pieces_before + len(share.sizes) + share.pieces_after == len(pieces)
        clips = iter(places[share.clips])
        for number, size in enumerate(share.sizes, share.pieces_before):
            found[number] += [next(clips) for _ in range(size)]
    assert found == [list(piece) for piece in pieces]


@pytest.mark.parametrize(("batch", "sizes"), [(64, [16] * 4), (8, [8]), (37, [13, 12, 12])])
def test_ntu_pieces_suit_any_batch(batch, sizes):
    train = load_config(["ntu120_xset", f"train.batch_size={batch}"]).train
    assert [len(piece) for piece in pieces_of(train)] == sizes


def test_more_pieces_than_clips_is_an_error():
    with pytest.raises(SimbaError, match="accumulate must not exceed batch_size"):
        load_config(["train.accumulate=17"])
