"""Compares a run's ONNX exports with PyTorch in fp32, on all of its test clips.

python -m benchmarks.exports RUN DATA
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

import simba
from simba.deploy.onnx.export import export_onnx
from simba.scoring.evaluation import clips_to_test


@click.command(help=__doc__)
@click.argument("run", type=click.Path(path_type=Path))
@click.argument("data")
def main(run: Path, data: str) -> None:
    dataset, model = simba.read(data), simba.load(run, precision="fp32")
    clips = [dataset[n] for n in clips_to_test(model.card, dataset, None, ())]
    expected = model.predict(clips)

    def compare(name: str, found: np.ndarray) -> None:
        agreeing = (found.argmax(1) == expected.argmax(1)).sum()
        difference = np.abs(found - expected).max()
        print(f"{name}: within {difference:.1e}; {agreeing} of {len(clips)} predictions agree")

    compare("PyTorch bf16", simba.load(run, precision="bf16").predict(clips))
    with TemporaryDirectory() as folder:
        for precision, sizes in (("fp32", (1, 7, 64)), ("fp16", (64,))):
            exported = simba.load(export_onnx(run, Path(folder, "model.onnx"), precision))
            for size in sizes:
                exported.runtime.batch_size = size
                compare(f"ONNX {precision}, batch {size}", exported.predict(clips))


if __name__ == "__main__":
    main()
