"""The script that `test_distributed.py` launches. It trains several runs in turn."""

import json
import sys
from pathlib import Path

import pytest
from torch.profiler import ProfilerActivity, profile

from simba.ops import norm
from simba.ops.dispatch import use_kernels
from simba.process import (
    log_once_for_all_ranks,
    log_to_standard_error,
    skip_teardown,
    spare_old_objects,
)
from simba.running import run
from simba.running.config import load_config
from simba.running.launch import join_launch, leave_launch
from simba.training.batches import Batches
from tests import cuda_graph_stand_in, support  # noqa: F401  # It keeps the synthetic clips.

COUNTED = "fp32", "four pieces", "sharp-pieces", "unequal"


def count_the_second_step(monkeypatch, path):
    """From one batch being asked for to the next. The profiler sees DeepSpeed's collectives too."""
    profiler, for_norms = profile(activities=[ProfilerActivity.CPU]), []
    at, reduce = Batches.at, norm._AllReduce.forward

    def counted(batches, step):
        if step == 1 and batches.schedule.steps > 2 and not path.exists():
            for_norms.clear()
            profiler.start()
        elif step == 2 and not path.exists():
            profiler.stop()
            events = profiler.profiler.kineto_results.events()  # Parsing them would take seconds.
            in_all = sum(event.name().startswith("c10d::") for event in events)
            path.write_text(json.dumps({"for norms": len(for_norms), "in all": in_all}))
        return at(batches, step)

    monkeypatch.setattr(Batches, "at", counted)
    monkeypatch.setattr(norm._AllReduce, "forward", lambda *a: for_norms.append(1) or reduce(*a))


spare_old_objects()
with log_to_standard_error():
    log_once_for_all_ranks((everyone := join_launch()).is_main)
    for name, arguments in json.loads(sys.argv[1]).items():
        config = load_config([*arguments, "checkpoint_seconds=3600"])
        with (
            pytest.MonkeyPatch.context() as patches,
            use_kernels(name not in ("plain ops", "graphs")),
        ):
            if name == "graphs":
                cuda_graph_stand_in.install(patches)
            if everyone.is_main and name in COUNTED:
                count_the_second_step(patches, Path(config.out, "collectives.json"))
            run.train(config, everyone)
leave_launch()
skip_teardown()
