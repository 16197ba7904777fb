"""Batch norm's arithmetic inside the CPU kernels, one channel at a time.

A row is one joint of one channel: all frames of all clips, contiguous in memory. `copies` says
how many times each of its values counts.
"""

import math
from typing import NamedTuple

import numpy as np

from simba.ops.norm import EPSILON, MOMENTUM
from simba.ops.numba_math import ONE, ZERO, Array, Real, helper, load


class Norm(NamedTuple):
    """Arrays are (channels, 1 or joints).

    With no statistics it is `x * weight + bias`; the weight, or both, may be missing too.
    """

    weight: Array
    bias: Array
    running_mean: Array
    running_var: Array
    moments: Array  # (2, ...) in fp64: the batch's sums of x and of x squared.
    population: int  # Values behind each sum; 0 where the running statistics are used.


@helper
def measure(norm: Norm, c: int, x: Array, roll: int, copies: Array) -> None:
    """Sums channel `c` into the norm's moments, reading joint v from row v - roll."""
    if norm.population == 0:
        return
    (joints, length), count = x.shape[1:], ZERO
    for i in range(length):
        count += copies[i]
    for v in range(joints):
        row = x[c, (v - roll) % joints]
        # Summing around one of the values keeps a large mean from swamping the variance.
        pivot = load(row[0])
        total = squares = ZERO
        for i in range(length):
            value = load(row[i]) - pivot
            total += copies[i] * value
            squares += copies[i] * value * value
        g, centre = min(v, norm.weight.shape[1] - 1), np.float64(pivot)
        norm.moments[0, c, g] += total + count * centre
        norm.moments[1, c, g] += squares + (2.0 * total + count * centre) * centre


@helper
def _batch_statistics(norm: Norm, c: int, g: int) -> tuple[float, float]:
    mean = norm.moments[0, c, g] / norm.population
    return mean, abs(norm.moments[1, c, g] / norm.population - mean * mean)


@helper
def track(norm: Norm, c: int) -> None:
    """Moves the running statistics towards the batch's."""
    for g in range(norm.weight.shape[1] if norm.population else 0):
        mean, var = _batch_statistics(norm, c, g)
        unbiased = var * norm.population / max(norm.population - 1, 1)
        norm.running_mean[c, g] += MOMENTUM * (mean - norm.running_mean[c, g])
        norm.running_var[c, g] += MOMENTUM * (unbiased - norm.running_var[c, g])


@helper
def coefficients(norm: Norm, c: int, v: int) -> tuple[Real, Real, Real, Real]:
    """The mean, scale and bias of `(x - mean) * scale + bias`, and 1 / deviation."""
    real = norm.bias.dtype.type
    if norm.weight.size == 0:
        return real(ZERO), real(ONE), norm.bias[c, 0] if norm.bias.size else real(ZERO), real(ONE)
    g = min(v, norm.weight.shape[1] - 1)
    if norm.running_var.size == 0:
        return real(ZERO), norm.weight[c, g], norm.bias[c, g], real(ONE)
    if norm.population:
        mean, var = _batch_statistics(norm, c, g)
    else:
        mean, var = norm.running_mean[c, g], norm.running_var[c, g]
    inverse = real(ONE / math.sqrt(real(var + EPSILON)))
    return real(mean), norm.weight[c, g] * inverse, norm.bias[c, g], inverse


@helper
def add_gradients(sums: Array, c: int, v: int, of_weight: Real, of_bias: Real) -> None:
    """`sums` is (2, channels, 1 or joints): the gradients of the weight and of the bias."""
    if sums.size:
        g = min(v, sums.shape[2] - 1)
        sums[0, c, g] += of_weight
        sums[1, c, g] += of_bias


@helper
def feedback(
    norm: Norm, sums: Array, c: int, v: int, scale: Real, inverse: Real
) -> tuple[Real, Real]:
    """Through the statistics, each copy gets the gradient `slope * (x - mean) + level`."""
    real = norm.bias.dtype.type
    if norm.population == 0:
        return real(ZERO), real(ZERO)
    g, share = min(v, sums.shape[2] - 1), -scale / real(norm.population)
    return share * inverse * sums[0, c, g], share * sums[1, c, g]
