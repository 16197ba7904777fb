import csv
import io
import tracemalloc

import numpy as np
import pytest

import simba
from simba.data.synthetic import animate
from tests.support import TINY, cli, refusal

ACTIONS = ["bow", "jumping jack", "squat"]
PAUSE = 120


@pytest.fixture(scope="module")
def recording():
    """Actions between pauses and absences, and the first and last frame of each."""
    random, parts, spans = np.random.default_rng(3), [], []
    for action in ACTIONS:
        clip = animate(action, random)
        parts += [clip[:1].repeat(PAUSE // 2, 0), clip, clip[-1:].repeat(PAUSE // 2, 0)]
        stop = sum(map(len, parts)) - PAUSE // 2
        spans.append((stop - len(clip), stop - 1))
        parts.append(np.full((PAUSE, *clip.shape[1:]), np.nan, np.float32))
    return np.concatenate(parts)[:, 0], spans


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Trained for longer than `trained`, whose confidences lie too near the threshold."""
    out = tmp_path_factory.mktemp("timeline")
    cli("train", "demo", *TINY, "train.epochs=24", f"out={out}")
    return simba.load(out, precision="fp32")


def test_actions_are_found_and_pauses_get_no_label(model, recording):
    frames, spans = recording
    timeline = model.timeline()
    segments = timeline.extend(frames) + timeline.finish()
    assert [segment.prediction for segment in segments] == ACTIONS
    for (start, end, _, confidence), (first, last) in zip(segments, spans, strict=True):
        assert first - timeline.delay < start < (first + last) / 2 < end < last + timeline.delay
        assert 0.5 <= confidence <= 1


def test_frame_by_frame_gives_the_same_and_in_time(model, recording):
    timeline, live = model.timeline(), []
    whole = timeline.extend(recording[0]) + timeline.finish()
    for number, frame in enumerate(recording[0]):
        for segment in timeline.feed(frame):
            assert number <= segment.end_frame + 1 + timeline.delay
            live.append(segment)
    assert [s[:3] for s in live + timeline.finish()] == [s[:3] for s in whole]
    assert [s.confidence for s in live] == pytest.approx([s.confidence for s in whole], abs=1e-4)


def test_short_and_empty_recordings(model, recording):
    frames, ((first, last), *_) = recording
    timeline = model.timeline()
    assert timeline.finish() == [] and timeline.feed(frames[0]) + timeline.finish() == []
    (segment,) = timeline.extend(frames[first:last][:40]) + timeline.finish()
    assert segment.prediction == ACTIONS[0]
    with pytest.raises(simba.SimbaError, match="Frame 1 has shape"):
        timeline.extend([frames[0], frames[0, :17]])


def test_memory_does_not_grow_with_the_recording(model, recording, monkeypatch):
    monkeypatch.setattr("simba.scoring.timeline.FRAMES_AT_ONCE", 2048)
    peaks = []
    for count in (3000, 12000):
        tracemalloc.start()
        assert model.timeline().extend(recording[0][0] for _ in range(count)) == []
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_the_command_line(trained, recording, tmp_path):
    frames, spans = recording
    np.save(tmp_path / "=a.npy", frames[: spans[0][1] + PAUSE // 2])
    printed = cli("predict", trained, tmp_path / "=a.npy", "--timeline").stdout
    header, row = csv.reader(io.StringIO(printed))
    assert header == ["clip", "start_frame", "end_frame", "prediction", "confidence"]
    assert (row[0], row[3]) == ("'=a", ACTIONS[0])
    assert "only with --timeline" in refusal("predict", trained, "x", "--threshold", "0.2")
