"""Sends a run's settings, curves and results to Weights & Biases or MLflow.

Streams train in other processes and on other nodes, so this follows their `metrics.jsonl`.
"""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread
from typing import Any

from simba.errors import SimbaError, require
from simba.settings import Config
from simba.storage.card import METRICS_FILE

log = logging.getLogger(__name__)

SECONDS_BETWEEN_UPDATES = 5
PROJECT = "simba"
# The user asked for their own figures to be sent, and not for reports to the tools' makers.
_QUIET = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}


def _started(name: str, config: Config) -> Any:
    from accelerate import PartialState
    from accelerate.tracking import MLflowTracker, WandBTracker

    for variable, value in _QUIET.items():
        os.environ.setdefault(variable, value)
    require(name, extra=name)
    PartialState()  # Its trackers need one. A launch has made it already.
    out = Path(config.out).expanduser()
    if name == "wandb":
        tracker = WandBTracker(os.getenv("WANDB_PROJECT", PROJECT), name=config.out, dir=out)
    else:
        tracker = MLflowTracker(PROJECT, run_name=config.out)
    tracker.main_process_only = False  # Only the main rank gets here.
    try:
        tracker.start()
        tracker.store_init_configuration(config.flat())
    except Exception as error:  # The clients have no common error.
        raise SimbaError(f"track={name} could not start: {error}") from None
    return tracker


class Trackers:
    def __init__(self, config: Config) -> None:
        self._out, self._sent = Path(config.out).expanduser(), dict.fromkeys(config.streams, 0)
        self.started = [_started(name, config) for name in dict.fromkeys(config.track)]

    def _log(self, values: dict[str, Any], step: int | None = None) -> None:
        for tracker in self.started:
            try:
                if tracker.name == "wandb":
                    tracker.log(values)  # It drops a step that is lower than one before.
                else:  # Left to itself, MLflow starts another run for each thread.
                    tracker.log(values, step, run_id=tracker.tracker.info.run_id)
            except Exception as error:  # A server that is down must not end the training.
                log.warning("%s missed an update: %s", tracker.name, error)

    def catch_up(self) -> None:
        for stream, sent in self._sent.items():
            path = self._out / stream / METRICS_FILE
            for line in map(
                json.loads, path.read_text().splitlines()[sent:] if path.exists() else ()
            ):
                self._log({f"{stream}/{key}": value for key, value in line.items()}, line["step"])
                self._sent[stream] += 1

    def report(self, results: dict[str, Any]) -> None:
        self._log({f"test/{k}": v for k, v in results.items() if isinstance(v, int | float)})


@contextmanager
def tracking(config: Config, results: list[dict[str, Any]]) -> Iterator[None]:
    """At the end it sends whatever has been added to `results`."""
    if not config.track:
        yield
        return
    trackers, done = Trackers(config), Event()

    def follow() -> None:
        while not done.wait(SECONDS_BETWEEN_UPDATES):
            trackers.catch_up()

    (thread := Thread(target=follow, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        trackers.catch_up()
        for own in results:
            trackers.report(own)
        for tracker in trackers.started:
            tracker.finish()
