"""Files of each released format must keep opening whole. They hold only synthetic clips.

Each folder was made by the commands in its `made-by.sh`. Never make one again: add another.
"""

import json
import shutil

import numpy as np
import pytest

import simba
from tests.support import ROOT, cli, weights

VERSIONS = sorted((ROOT / "tests/stored").iterdir())


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
class TestStoredFiles:
    @pytest.mark.parametrize("model", ["finished", "model.onnx"])
    def test_a_model_gives_its_scores_on_its_data(self, folder, model):
        expected = np.loadtxt(folder / "scores.csv", delimiter=",", skiprows=1, usecols=(3, 4))
        found = simba.load(folder / model, precision="fp32").predict(simba.read(folder / "data"))
        np.testing.assert_allclose(found, expected, atol=1e-4)

    def test_a_checkpoint_resumes(self, folder, tmp_path, monkeypatch):
        monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))
        assert "Resuming joint at step 1" in cli("train", "stopped/config.yaml").stderr
        found, expected = (weights(run)["head.weight"] for run in ("stopped", "finished"))
        np.testing.assert_allclose(found, expected, atol=1e-4)
        assert json.loads(cli("evaluate", "stopped", "data", "--json").stdout)["clips"] == 2
