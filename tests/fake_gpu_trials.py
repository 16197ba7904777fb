"""Prints what `test_gpu_path.py` asserts. The fake GPU needs a process of its own."""

import benchmarks.fake_gpu  # noqa: F401  # isort: skip

import io
import json
import logging
from dataclasses import replace
from unittest.mock import patch

import torch

from benchmarks.fake_gpu.counts import scoring_call, summary, training, training_step
from benchmarks.fake_gpu.device import DEVICE
from benchmarks.shapes import NTU, TINY
from simba.models.architecture import Architecture
from simba.ops.conv import split_conv_silu
from simba.ops.dispatch import triton_works
from simba.training.checkpoint import snapshot

FAULTS = {
    "stray": lambda x: x * torch.ones(x.shape),
    "in a kernel": lambda x: split_conv_silu(
        x.new_empty(3, 3, 4), torch.ones(2, 1, 4), torch.ones(2)
    ),
    "item": lambda x: x * x.sum().item(),
    "to the host": lambda x: x.cpu(),
    "to the device": lambda x: x * torch.ones(2).to(DEVICE)[0],
    "synchronize": lambda x: torch.cuda.synchronize(),
}


def planted(fault):
    with training(TINY) as (engine, batches, counts):
        engine.network.layers[0].register_forward_hook(lambda _, __, y: fault(y))
        try:
            with counts.afresh():
                engine.step(*batches.at(1), 0.1)
        except (AssertionError, RuntimeError) as error:
            return str(error)
    return "It went unnoticed."


def first_step(shape, **settings):
    with training(shape, **settings) as (_, _, counts):
        return summary(counts)


def checkpoint():
    with training(TINY, optimizer="adamw") as (engine, _, counts):
        with counts.afresh(), patch("torch.cuda.current_stream"):
            copied = snapshot(engine.tensors(), 1)
        assert copied().keys() == engine.tensors().keys()
    return summary(counts)


def no_launcher():
    triton_works.cache_clear()
    logging.basicConfig(stream=(log := io.StringIO()))
    failure = RuntimeError("Python.h: No such file or directory")
    with patch("simba.ops.triton_launch.launch_a_trial", side_effect=failure):
        return training_step(replace(NTU, frames=4, sizes=Architecture(layers=1, gate=True))) | {
            "log": log.getvalue()
        }


trials = {
    "whole": training_step(NTU, batch_size=64),
    "in pieces": first_step(NTU, batch_size=64, piece_size=16),
    "fp16": training_step(TINY, precision="fp16"),
    "sharp": training_step(TINY, optimizer="adamw", sharpness_radius=1, distort=True, mirror=True),
    "shift_gcn": training_step(replace(TINY, sizes=Architecture(kind="shift_gcn", layers=3))),
    "scoring": scoring_call(NTU, 64),
    "checkpoint": checkpoint(),
    "faults": {name: planted(fault) for name, fault in FAULTS.items()},
    "no launcher": no_launcher(),
}
print(json.dumps(trials))
