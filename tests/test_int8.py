import numpy as np
import pytest

import simba
from simba import SimbaError
from simba.deploy.onnx import quantising
from tests.support import cli, refusal

SYNTHETIC = "builtin:synthetic"


@pytest.fixture
def narrow_products_count(monkeypatch):
    monkeypatch.setattr(quantising, "NARROWEST", 9)


def test_int8_keeps_the_predictions_in_any_batch(trained, tmp_path, narrow_products_count):
    path, clips = tmp_path / "model.onnx", list(simba.read(SYNTHETIC))
    options = "--streams=joint", "--precision=int8", "--clips", SYNTHETIC, "--out", path
    assert "int8 keeps" in cli("export", "onnx", trained, *options).stderr
    assert path.read_bytes().count(b"MatMulIntegerToFloat") > 10
    found, expected = (
        model.predict(clips)
        for model in (simba.load(path), simba.load(trained, streams="joint", precision="fp32"))
    )
    assert 0 < np.abs(found - expected).mean() < 0.005
    np.testing.assert_allclose(simba.load(path).predict(clips[:1]), found[:1], atol=1e-3)


def test_int8_that_changes_predictions_is_not_written(
    trained, tmp_path, monkeypatch, narrow_products_count
):
    monkeypatch.setattr(quantising, "HEADROOM", 0.01)
    with pytest.raises(SimbaError, match="int8 keeps only"):
        simba.export(trained / "joint", tmp_path / "m.onnx", precision="int8", clips=SYNTHETIC)
    assert not list(tmp_path.glob("*.onnx*"))


def test_int8_needs_enough_clips(trained, tmp_path):
    assert "--clips" in refusal("export", "onnx", trained, "--precision=int8")
    few = list(simba.read(SYNTHETIC))[:20]
    with pytest.raises(SimbaError, match="needs 100 clips"):
        simba.export(trained, tmp_path / "model.onnx", precision="int8", clips=few)
