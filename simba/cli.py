"""The command line. Commands import what they need when they run, so that help is instant."""

import json
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from simba import process
from simba.errors import SimbaError, require
from simba.files import begins_with, check_replaceable, write_atomically
from simba.version import __version__

_PATH = click.Path(path_type=Path)


def _name_architectures(_context: click.Context, _option: object, files: tuple[str, ...]) -> None:
    """Through the environment, so that the processes that this one starts get them too."""
    if files:
        named = [os.getenv("SIMBA_ARCHITECTURES"), *map(os.path.abspath, files)]
        os.environ["SIMBA_ARCHITECTURES"] = os.pathsep.join(filter(None, named))


class Command(click.Command):
    """Logs to standard error, and turns a user's mistake into one message."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params.append(
            click.Option(
                ["--architectures"], multiple=True, metavar="FILE.py", expose_value=False,
                callback=_name_architectures, hidden=self.name == "prepare",
                help="Run this file, which registers architectures of your own.",
            )
        )  # fmt: skip

    def invoke(self, ctx: click.Context) -> Any:
        process.spare_old_objects()
        # A rank that waits for another must die of SIGTERM at once, so training has its own ways.
        ending = nullcontext if self.name in ("train", "slurm") else process.unwinding_on_sigterm
        try:
            with process.log_to_standard_error(), ending():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly on this one.
        except (SimbaError, OSError) as error:
            raise click.ClickException(str(error)) from None


def _options(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


reading_options = _options(
    click.option(
        "--layout", metavar="NAME_OR_FILE", help="The skeleton, if the data does not say."
    ),
    click.option("--persons", type=int, metavar="M", help="The persons of a clip."),
    click.option("--columns", metavar="xy|xyc|xyz|xyzc", help="A joint's values; c is confidence."),
    click.option("--labels", metavar="FILE", help="A table of classes, or of actions' frames."),
    click.option("--between", metavar="CLASS", help="The class of the frames between actions."),
    click.option("--describe", metavar="FILE.yaml", help="Names the columns or axes of the data."),
    click.option("--fps", type=float, help="The frames a second, if the data has no times."),
)
streams_option = click.option(
    "--streams",
    type=lambda text: [name.strip() for name in text.split(",")],
    metavar="joint,bone",
    help="The streams to fuse; by default all.",
)
scoring_options = _options(
    streams_option,
    click.option("--precision", default="auto", metavar="auto|fp32|bf16|fp16"),
    click.option("--device", metavar="cpu|cuda", help="By default a GPU, if there is one."),
)
timeline_options = _options(
    click.option("--timeline", is_flag=True, help="Find the actions in untrimmed recordings."),
    click.option("--threshold", type=float, help="The least confidence of a timeline's frame."),
)
test_option = click.option("--test", multiple=True, metavar="GLOB", help="Names of the test clips.")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Train and use Simba, a skeleton action recogniser."""


main.command_class = Command


@main.command()
@click.argument("arguments", nargs=-1, metavar="[CONFIG] [KEY=VALUE]...")
@click.option("--local_rank", hidden=True, expose_value=False)  # DeepSpeed's launcher adds it.
def train(arguments: tuple[str, ...]) -> None:
    """Train each stream, then fuse and score them.

    CONFIG is a YAML file or one of demo (the default), custom, nw_ucla, nw_ucla_small,
    nw_ucla_shift_gcn, ntu60_xsub, ntu60_xview, ntu120_xsub and ntu120_xset.
    The same command resumes a run.
    """
    from simba.running.config import load_config

    config = load_config(arguments)
    config.data.sources()  # A mistake in the settings need not wait for torch to load.
    from simba.running import run
    from simba.running.launch import join_launch, leave_launch
    from simba.running.series import format_summary
    from simba.training.stopping import StoppedError, stop_file_exists

    results, status, everyone = None, 0, join_launch()
    process.log_once_for_all_ranks(everyone.is_main)
    process.keep_freed_memory(process.FOR_TRAINING)
    try:
        results = run.train(config, everyone, process.noting_sigterm)
    except StoppedError as stop:
        logging.getLogger("simba").info("%s The same command resumes it.", stop)
        status = 0 if stop_file_exists() else 128 + signal.SIGTERM
    is_main = everyone.is_main
    leave_launch()
    if results and is_main:
        click.echo(format_summary(results))
    if status:
        sys.exit(status)


@main.command(hidden=True)
@click.argument("default_config")
@click.argument("arguments", nargs=-1)
def slurm(default_config: str, arguments: tuple[str, ...]) -> None:
    """What the scripts in slurm/ run. It takes a config, and then `simba train`'s arguments."""
    from simba.running.slurm.job import run_job

    run_job(default_config, arguments)


@main.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("--out", required=True, type=_PATH, metavar="DATA", help="The file to write.")
@reading_options
@test_option
@click.option("--group", metavar="PATTERN_OR_COLUMN", help="What stays on one side of a split.")
def prepare(
    sources: tuple[str, ...], out: Path, test: tuple[str, ...], group: str | None, **reading: Any
) -> None:
    """Clean clips once, into a data set that opens instantly."""
    from simba.data.opening import find_clips, read_options
    from simba.data.store import write_store
    from simba.data.summary import summarise

    source = find_clips(sources, read_options(**reading))
    click.echo(summarise(write_store(source, out, test, group)))


def _open_model(path: Path, reading: dict[str, Any]) -> tuple[Any, Any]:
    """The model, and the options that read clips for it."""
    from simba.data.opening import read_options
    from simba.scoring.model import load

    scoring = {key: reading.pop(key) for key in reading.keys() & {"streams", "precision", "device"}}
    options = read_options(**reading)
    process.keep_freed_memory(process.FOR_SCORING)
    model = load(path, **scoring)
    return model, replace(options, model=model.card.signature)


def _threshold(timeline: bool, given: float | None) -> float:
    from simba.scoring.timeline import THRESHOLD

    if given is not None and not timeline:
        raise SimbaError("--threshold applies only with --timeline.")
    return THRESHOLD if given is None else given


def _evaluate_timeline(
    model_path: Path, data: tuple[str, ...], as_json: bool, threshold: float, settings: Any
) -> None:
    from simba.data.opening import find_clips
    from simba.scoring.timeline_scores import format_timeline_results, timeline_results

    model, options = _open_model(model_path, settings)
    source = find_clips(data, replace(options, untrimmed=True, between=None))
    results = timeline_results(model, source, threshold)
    click.echo(json.dumps(results, indent=2) if as_json else format_timeline_results(results))


@main.command()
@click.argument("folders", nargs=-1, required=True, type=_PATH, metavar="RUN...")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
def compare(folders: tuple[Path, ...], as_json: bool) -> None:
    """Set runs side by side: their figures, and the settings in which they differ."""
    from simba.running.series import format_comparison, read_run

    runs = list(map(read_run, folders))
    named = dict(zip(map(str, folders), runs, strict=True))
    click.echo(json.dumps(named, indent=2) if as_json else format_comparison(folders, runs))


@main.command()
@click.argument("model_path", type=_PATH, metavar="MODEL")
@click.argument("data", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@click.option("--report", type=_PATH, metavar="FILE.html", help="Also write a report.")
@click.option("--split", metavar="NAME", help="What to test on, such as val or xsub.")
@test_option
@timeline_options
@scoring_options
@reading_options
def evaluate(
    model_path: Path, data: tuple[str, ...], as_json: bool, report: Path | None, split: str | None,
    test: tuple[str, ...], timeline: bool, threshold: float | None, **settings: Any,
) -> None:  # fmt: skip
    """Measure a model's accuracy on labelled clips."""
    from simba.data.clips import at_most
    from simba.data.opening import open_dataset
    from simba.scoring import evaluation
    from simba.scoring.model import CLIPS_DIAGNOSED

    threshold = _threshold(timeline, threshold)
    if timeline:
        if report or split or test:
            raise SimbaError("--timeline takes no --report, --split or --test.")
        return _evaluate_timeline(model_path, data, as_json, threshold, settings)
    if report:
        from simba.viewing.report import MARK, write_report

        check_replaceable(report, begins_with(MARK), ".html")
    model, options = _open_model(model_path, settings)
    dataset = open_dataset(data, options)
    clips = evaluation.clips_to_test(model.card, dataset, split, test)
    evaluation.model_labels(model.card, dataset, clips)  # Refuses other classes before scoring.
    if options.description.check:
        model.check([dataset[n].keypoints for n in at_most(CLIPS_DIAGNOSED, clips)])
    scores = model.stream_scores((dataset[n].keypoints for n in clips), len(clips))
    results = evaluation.accuracies(model.card, dataset, clips, scores)
    if report:
        write_report(report, model_path, model.card, dataset, clips, scores, results)
    click.echo(json.dumps(results, indent=2) if as_json else evaluation.format_results(results))


@main.command()
@click.argument("model_path", type=_PATH, metavar="MODEL")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--out", type=_PATH, help="The CSV file to write; by default standard output.")
@timeline_options
@scoring_options
@reading_options
def predict(
    model_path: Path, inputs: tuple[str, ...], out: Path | None, timeline: bool,
    threshold: float | None, **settings: Any,
) -> None:  # fmt: skip
    """Score clips, and write each one's probabilities as CSV."""
    from simba.data.opening import find_clips
    from simba.scoring.scores_csv import output_file, write_scores, write_segments

    threshold = _threshold(timeline, threshold)
    model, options = _open_model(model_path, settings)
    with output_file(out) as file:
        source = find_clips(inputs, replace(options, untrimmed=timeline, each_person=True))
        if timeline:
            write_segments(model, source, file, threshold, options.description.check)
        else:
            write_scores(model, source, file, options.description.check)


@main.command()
@click.argument("path", metavar="INPUT")
@click.option("--out", type=_PATH, default="clip.gif", show_default=True)
@click.option("--clip", "glob", default="*", metavar="GLOB", help="Which of several clips.")
@click.option("--model", "model_path", type=_PATH, help="Show this model's prediction.")
@reading_options
def show(path: str, out: Path, glob: str, model_path: Path | None, **reading: Any) -> None:
    """Draw a clip as an animated skeleton, to check a layout or a prediction."""
    from simba.data.opening import find_clips, read_options
    from simba.viewing.animation import MARK, animate

    check_replaceable(out, begins_with(MARK), ".gif")
    model, options = (
        _open_model(model_path, reading) if model_path else (None, read_options(**reading))
    )
    source = find_clips([path], options)
    clip = source.first(glob)
    caption = clip.name
    if model:
        (scores,) = model.fuse(model.stream_scores([clip.keypoints], 1))
        answer = f"{model.classes[scores.argmax()]} ({scores.max():.0%})"
        caption += f": {answer if scores.max() > scores.min() else 'unlike its training clips'}"
    write_atomically(out, animate(clip.keypoints, source.signature.layout, caption))
    click.echo(f"{caption}\n{len(clip.keypoints)} frames of {source.signature}, drawn in {out}")


@main.command()
@click.argument("model_path", type=_PATH, metavar="MODEL")
def info(model_path: Path) -> None:
    """Describe a model: its classes, layout, size and training."""
    from simba.scoring.model import card_of

    card = card_of(model_path)
    from simba.viewing.info import describe

    click.echo(describe(card))


@main.group()
def export() -> None:
    """Export a model, and check the result against PyTorch."""


export.command_class = Command
export_options = _options(
    click.argument("path", type=_PATH, metavar="MODEL"),
    click.option("--out", type=_PATH, help="The file to write; by default beside the model."),
    streams_option,
)


@export.command("onnx")
@export_options
@click.option("--precision", type=click.Choice(["fp32", "fp16", "int8"]), default="fp32")
@click.option("--clips", metavar="DATA", help="For int8: real clips that set and check it.")
@click.option("--raw", is_flag=True, help="Take one clip as it was recorded, of any length.")
def to_onnx(**settings: Any) -> None:
    """Write a stream, or a run with its fusion, as one ONNX file."""
    require("onnxscript", extra="onnx")
    from simba.deploy.onnx.export import export_onnx

    click.echo(export_onnx(**settings))


@export.command("trt")
@export_options
@click.option("--precision", type=click.Choice(["fp32", "fp16"]), default="fp32")
@click.option("--batch-size", type=click.IntRange(1, 4096), default=64, show_default=True)
@click.option("--plugin/--no-plugin", default=True, help="Our scan kernel, or standard operators.")
def to_trt(**settings: Any) -> None:
    """Build a TensorRT engine, and beside it the .json that describes it."""
    require("onnxscript", extra="tensorrt")
    from simba.deploy.tensorrt.build import export_engine

    click.echo(export_engine(**settings))
