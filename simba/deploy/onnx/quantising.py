"""Moves a network's large products to int8, and checks on real clips that its answers stay."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from simba.data.clips import at_most
from simba.data.dataset import Dataset
from simba.data.opening import open_dataset, read_options
from simba.deploy.onnx.ops import INT8_LINEAR, INT8_MIX, MIX, Op
from simba.deploy.onnx.writing import model_of, write_ops
from simba.errors import SimbaError
from simba.ops.onnx_builder import Builder, Value
from simba.scoring.metrics import NO_ANSWER, answers
from simba.scoring.model import Model
from simba.scoring.onnx_runtime import OnnxRuntime, open_session

NARROWEST = 48  # A narrower product takes less time than rounding its input.
CLIPS_MEASURED, FEWEST_CLIPS, MOST_CLIPS = 64, 100, 1000
HEADROOM, LEAST_AGREEMENT = 1.1, 0.99
_IN_INT8 = {MIX: INT8_MIX, "MatMul": INT8_LINEAR}


def _is_large_product(op: Op) -> bool:
    if op.kind not in _IN_INT8 or not isinstance(weight := op.inputs[1], np.ndarray):
        return False
    return weight.ndim == 2 and min(weight.shape) >= NARROWEST


def _ranges(given: Value, ops: list[Op], wanted: Sequence[str], clips: np.ndarray) -> np.ndarray:
    """The least and the greatest of each wanted value."""
    g, names = Builder(), {given.name: "given"}
    write_ops(g, ops, names)
    ends = [
        g(kind, g.reshape(names[x], [-1])) for x in wanted for kind in ("ReduceMin", "ReduceMax")
    ]
    g("Concat", *ends, axis=0, output="ends")
    model = model_of(g, {"given": (1, *clips.shape[1:])}, {"ends": [len(ends)]})
    session = open_session(model.SerializeToString(), "cpu")
    found = np.array([session.run(None, {"given": clip[None]})[0] for clip in clips])
    return np.stack([found[:, ::2].min(0), found[:, 1::2].max(0)], 1)


def quantised(given: Value, ops: list[Op], clips: np.ndarray) -> list[Op]:
    """The ranges are fixed, so a clip's answer does not depend on the others in its batch."""
    places, ops = [n for n, op in enumerate(ops) if _is_large_product(op)], list(ops)
    if not places:
        raise SimbaError("The model is too narrow for int8 to speed it up. Export it in fp32.")
    inputs = [ops[n].inputs[0].name for n in places]
    ranges = _ranges(given, ops, inputs, clips)
    for n, ends in zip(places, HEADROOM * ranges, strict=True):
        kind, _, _, attributes = ops[n]
        ops[n] = ops[n]._replace(kind=_IN_INT8[kind], attributes=attributes | {"ends": ends})
    return ops


class Examples:
    """Real clips, with what the model in fp32 predicts for them."""

    def __init__(self, model: Model, clips: str | Path | Iterable[Any]) -> None:
        if isinstance(clips, str | Path):
            options = replace(read_options(), model=model.card.signature)
            clips = open_dataset([str(clips)], options)
        given = clips if isinstance(clips, Dataset) else list(clips)  # It reads only those taken.
        some = at_most(MOST_CLIPS, given) if len(given) else []
        predictions = answers(model.predict(some))
        known = np.flatnonzero(predictions != NO_ANSWER)
        if len(known) < FEWEST_CLIPS:
            raise SimbaError(
                f"To check int8, --clips needs {FEWEST_CLIPS} clips that the model can answer, and "
                f"has {len(known)}. Its training clips will do."
            )
        self._clips, self._predictions = [some[n] for n in known], predictions[known]
        measured = at_most(CLIPS_MEASURED, self._clips)
        self.measured = model.sample([model.clean(clip, "A clip") for clip in measured])
        """The network's input for those that set the ranges."""

    def check(self, path: Path) -> str:
        runtime = OnnxRuntime(path, "cpu")
        found = answers(Model(runtime, runtime.card.streams).predict(self._clips))
        same = found == self._predictions
        kept = f"{same.sum()} of {len(same)} predictions"
        if same.mean() < LEAST_AGREEMENT:
            raise SimbaError(
                f"int8 keeps only {kept}, where {LEAST_AGREEMENT:.0%} must stay, so the export is "
                "not used. Export with --precision fp32."
            )
        return kept
