import csv
import io
import json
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
def run_folder(tmp_path_factory):
    """Trained for longer than `trained`, whose confidences lie too near the threshold."""
    out = tmp_path_factory.mktemp("timeline")
    plain = "preprocess.facing=false", "train.calibration=0", "streams=joint,bone_motion"
    cli("train", "demo", *TINY, *plain, "train.epochs=24", "data.fps=30", f"out={out}")
    return out


@pytest.fixture(scope="module")
def model(run_folder):
    return simba.load(run_folder, precision="fp32")


def test_actions_are_found_and_pauses_get_no_label(model, recording):
    frames, spans = recording
    timeline = model.timeline()
    segments = timeline.extend(frames) + timeline.finish()
    assert [segment.prediction for segment in segments] == ACTIONS
    for (start, end, _, confidence), (first, last) in zip(segments, spans, strict=True):
        assert first - timeline.delay < start < (first + last) / 2 < end < last + timeline.delay
        assert 0.5 <= confidence <= 1


@pytest.mark.parametrize("pause", range(60, 86, 5))
def test_a_window_with_only_an_actions_edge_is_not_scored(model, recording, monkeypatch, pause):
    frames, ((first, last), *_) = recording
    windows, score = [], model.stream_scores
    monkeypatch.setattr(model, "stream_scores", lambda own: windows.extend(own) or score(own))
    held = frames[np.arange(first - pause, last + pause).clip(first, last)]
    timeline = model.timeline()
    assert len(timeline.extend(held) + timeline.finish()) == 1
    assert min(np.diff(window, axis=0).any((1, 2, 3)).mean() for window in windows) > 0.2


def test_a_file_gets_no_label_while_nobody_is_there(model, recording, tmp_path, monkeypatch):
    """Reading fills the gap with a glide from where they left to where they came back."""
    frames, (_, (first, last), _) = recording
    np.save(tmp_path / "a.npy", frames[first - PAUSE - 70 : first - 50].round(4))
    np.save(tmp_path / "b.npy", frames[: last + 30].round(4))
    absent, acting = simba.read(tmp_path)[:]
    assert [segment.prediction for segment in model.segments(acting)] == ACTIONS[:2]
    sure = np.eye(len(model.classes))[None, :1]
    monkeypatch.setattr(model, "stream_scores", lambda windows: sure.repeat(len(windows), 0))
    assert model.segments(absent) == []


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


def named_live(timeline, frames):
    """For each frame, the action that is going on."""
    return [(timeline.feed(frame), timeline.current)[1] for frame in frames]


def test_current_names_an_action_before_it_ends(model, recording):
    frames, spans = recording
    found = [now and now.prediction for now in named_live(model.timeline(), frames)]
    for action, (first, last) in zip(ACTIONS, spans, strict=True):
        assert action in found[first:last] and found[first - 10] is found[last + PAUSE] is None
    waving = np.concatenate([animate("wave", np.random.default_rng(1))] * 9)
    *_, now = named_live(model.timeline(), waving)
    assert (now.prediction, now.start_frame < 100, now.end_frame > len(waving) - 4) == (
        "wave",
        True,
        True,
    )


@pytest.mark.parametrize("fps", [15, 60])
def test_another_frame_rate_gives_the_same_seconds(model, recording, tmp_path, fps):
    def segments(rate):
        frames = recording[0][np.arange(0, len(recording[0]), 30 / rate).astype(int)]
        timeline = model.timeline(fps=rate)
        return frames, timeline.extend(frames) + timeline.finish()

    (frames, found), (_, usual) = segments(fps), segments(30)
    assert [segment.prediction for segment in found] == ACTIONS
    for mine, other in zip(found, usual, strict=True):
        assert mine.start_seconds == mine.start_frame / fps
        assert mine.end_seconds == pytest.approx(other.end_seconds, abs=1)
    table = np.column_stack([1000 * np.arange(len(frames)) / fps, frames.reshape(len(frames), -1)])
    names = ["time_ms", *(f"{axis}{joint}" for joint in range(20) for axis in "xyz")]
    np.savetxt(tmp_path / "a.csv", table, "%.4f", ",", header=",".join(names), comments="")
    from_file = model.segments(simba.read(tmp_path / "a.csv")[0])
    assert [s.start_seconds for s in from_file] == pytest.approx(
        [s.start_seconds for s in found], abs=1
    )


def test_each_tracked_person_is_labelled(model, run_folder, tmp_path):
    random = np.random.default_rng(2)
    people = {"ann": animate("bow", random)[:, 0], "bo": animate("jumping jack", random)[:, 0]}
    frames = [
        {
            name: own[n - 20 * late]
            for late, (name, own) in enumerate(people.items())
            if 0 <= n - 20 * late < len(own)
        }
        for n in range(200)
    ]
    timeline = model.timeline()
    segments = timeline.extend(frames[:45])
    assert timeline.current_by_person["bo"].prediction == "jumping jack"
    segments += timeline.extend(frames[45:])
    expected = [("ann", "bow"), ("bo", "jumping jack")]
    assert (
        sorted((s.person, s.prediction) for s in segments) == expected and timeline.finish() == []
    )
    alone = [people["ann"][:1]] * 300
    together = np.stack([own[:30] for own in people.values()], 1)
    segments = timeline.extend([*alone, *together, np.empty((0, 20, 3))]) + timeline.finish()
    assert {(s.person, s.start_frame >= 300) for s in segments} == {(0, True), (1, True)}
    rows = [[n, name, *pose.flat] for n, own in enumerate(frames) for name, pose in own.items()]
    names = ["frame", "track_id", *(f"{axis}{joint}" for joint in range(20) for axis in "xyz")]
    with (tmp_path / "a.csv").open("w") as file:
        csv.writer(file).writerows([names, *rows])
    for mode in ([], ["--timeline"]):
        found = csv.DictReader(cli("predict", run_folder, tmp_path, *mode).stdout.splitlines())
        assert list(dict.fromkeys((row["person"], row["prediction"]) for row in found)) == expected


def test_a_timeline_is_scored_against_labels(run_folder, recording, tmp_path):
    frames, spans = recording
    np.save(tmp_path / "a.npy", frames)
    labels = zip([*ACTIONS[:2], "kick"], spans, strict=True)
    rows = "".join(f"a,{name},{first},{last}\n" for name, (first, last) in labels)
    (tmp_path / "labels.csv").write_text(f"clip,label,start,end\n{rows}")
    command = "evaluate", run_folder, tmp_path / "a.npy", "--timeline"
    results = json.loads(cli(*command, "--labels", tmp_path / "labels.csv", "--json").stdout)
    assert (results["actions"], results["found"]) == (3, 2) and results["false_alarms"] >= 1
    assert results["classes"]["kick"]["recall"] == 0 and "needs --labels" in refusal(*command)
