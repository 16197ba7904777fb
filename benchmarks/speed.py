"""Times Simba and the baseline in turn, with the same weights and clips."""

import operator
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks import contenders
from benchmarks.shapes import SHAPES
from simba.process import skip_teardown

SECONDS_PER_TURN = 0.5
# Of the logits or the losses, and of how far the updates lower the loss.
FP32_AGREEMENT, BF16_AGREEMENT, INT8_AGREEMENT = (1e-4, 1e-2), (2e-2, 1e-1), (5e-2,)


def hardware(device: str) -> str:
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    kind = torch.backends.cpu.get_cpu_capability()
    return f"{os.cpu_count()} CPU cores ({kind}), torch {torch.__version__}"


def _difference(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(found - expected).max() / np.abs(expected).max())


def check_agreement(name: str, found: np.ndarray, expected: np.ndarray, exact: bool) -> float:
    errors = [_difference(found, expected)]
    if found.ndim == 1:
        errors.append(_difference(found[0] - found[-1], expected[0] - expected[-1]))
    rounded = INT8_AGREEMENT if name.endswith("int8") else BF16_AGREEMENT
    if not all(map(operator.lt, errors, FP32_AGREEMENT if exact else rounded)):
        raise AssertionError(f"{name} differs from the baseline by {errors}")
    return errors[0]


def _unrounded_losses(trial: contenders.Trial) -> np.ndarray:
    """After three updates the fp32 baseline's own rounding exceeds the tolerance.

    In fp64 the tests hold Simba to the plain model within 1e-8, and it needs half the memory.
    """
    with ProcessPoolExecutor(1, get_context("spawn"), skip_teardown) as pool:
        return pool.submit(contenders.start, "simba-fp64", trial).result()


def measure(
    model: str, task: str, batch: int, names: Sequence[str], rounds: int, device: str
) -> list[dict]:
    """The first name is the one that the others are compared with."""
    names = [name for name in names if task == "score" or name not in contenders.SCORING_ONLY]
    with TemporaryDirectory() as folder, ExitStack() as stack:
        trial = contenders.Trial(SHAPES[model], task, batch, device, Path(folder))
        trial.prepare()
        spawn = get_context("spawn")
        pools = {
            name: stack.enter_context(ProcessPoolExecutor(1, spawn, skip_teardown))
            for name in names
        }

        def ask(name: str, function, *arguments):
            return pools[name].submit(function, *arguments).result()

        unrounded = _unrounded_losses(trial) if task == "train" and "simba-fp32" in names else None
        outputs = {name: ask(name, contenders.start, name, trial) for name in names}
        turns = [
            {
                name: batch / ask(name, contenders.seconds_per_step, SECONDS_PER_TURN)
                for name in names
            }
            for _ in range(rounds)
        ]
        memory = {name: ask(name, contenders.peak_gigabytes, device) for name in names}

    rows = []
    for name in names:
        rates, expected = [turn[name] for turn in turns], outputs[names[0]]
        exact = names[0] == "baseline" and name.endswith(("fp32", "onnx"))
        if exact and unrounded is not None:
            expected = np.append(expected[0], unrounded[1:])
        error = check_agreement(name, outputs[name], expected, exact)
        rows.append({
            "model": model, "task": task, "batch": batch, "implementation": name,
            "clips/s": round(median(rates), 1), "range": f"{min(rates):.1f} - {max(rates):.1f}",
            "ratio": round(median(rates) / median(turn[names[0]] for turn in turns), 2),
            "peak GB": round(memory[name], 2), "difference": f"{error:.0e}",
        })  # fmt: skip
    return rows
