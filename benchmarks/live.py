"""The timeline on UTKinect's unseen recordings: what it finds, how early, and at what cost.

python -m benchmarks.live runs/live                        # Trains on subjects 1 to 5. It resumes.
python -m benchmarks.live runs/live2 data.between=nothing
"""

import time
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import click
import numpy as np

import simba
from benchmarks import commands
from benchmarks.public_data import utkinect
from simba.data.clips import Action, Clip, name_matcher
from simba.data.opening import find_clips, read_options
from simba.data.pending import Job
from simba.scoring.timeline_scores import timeline_results

FPS = 15  # Of the files' rows.


def at_another_rate(clip: Clip, pace: float) -> Clip:
    places = np.arange(0, len(clip.keypoints) - 1, 1 / pace)
    before, share = places.astype(int), (places % 1).astype(np.float32)[:, None, None, None]
    keypoints = clip.keypoints[before] * (1 - share) + clip.keypoints[before + 1] * share
    actions = (Action(a.label, round(a.first * pace), round(a.last * pace)) for a in clip.actions)
    return replace(clip, keypoints=keypoints, actions=tuple(actions), rate=FPS * pace)


def live_counts(model, clip: Clip) -> tuple[int, int]:
    """The actions that `current` names while they last, and its stretches that name none."""
    timeline = model.timeline()
    names = [(timeline.feed(frame), timeline.current)[1] for frame in clip.keypoints]
    named, false_alarms = set(), 0
    for name, run in groupby(enumerate(names), lambda pair: pair[1] and pair[1].prediction):
        frames = [frame for frame, _ in run]
        met = {
            a
            for a in clip.actions
            if a.label == name and frames[0] <= a.last and frames[-1] >= a.first
        }
        named, false_alarms = named | met, false_alarms + bool(name and not met)
    return len(named), false_alarms


@click.command(help=__doc__)
@click.argument("out", type=click.Path(path_type=Path))
@click.argument("settings", nargs=-1)
@click.option("--validate", is_flag=True, help="Train on subjects 1 to 3, and test on 4 and 5.")
def main(out: Path, settings: tuple[str, ...], validate: bool) -> None:
    out.mkdir(parents=True, exist_ok=True)
    data, run, exported = utkinect(out), out / "run", out / "model.onnx"
    untrained, labels = data.tests[0] + data.validation * validate, data.reading["labels"]
    if not exported.exists():
        commands.simba(
            "train", "custom", f"data.path={data.path}", f"data.labels={labels}", f"data.fps={FPS}",
            f"data.test={','.join(untrained)}", "score=false", f"out={run}", *settings,
        )  # fmt: skip
        simba.export(run, exported)
    model, is_tested = (
        simba.load(exported),
        name_matcher(data.validation if validate else untrained),
    )
    source = find_clips([data.path], replace(read_options(labels=labels), untrimmed=True))
    clips = [clip for clip in source.clips() if is_tested(clip.name)]
    for pace in (1, 0.5, 2):
        jobs = [Job("", partial(at_another_rate, clip, pace)) for clip in clips]
        results = timeline_results(model, replace(source, jobs=jobs, skipped=[]), 0.5)
        print(
            "{fps:g} fps: {found} of {actions} found, {false_alarms} false alarms".format(
                fps=FPS * pace, **results
            )
        )
    started = time.process_time()
    named, false_alarms = np.sum([live_counts(model, clip) for clip in clips], 0)
    cost = (time.process_time() - started) / sum(len(clip.keypoints) for clip in clips)
    print(
        f"current: {named} named in time, {false_alarms} false alarms, {1000 * cost:.2f} ms a frame"
    )


if __name__ == "__main__":
    main()
