"""Files of each released format must keep opening whole. They hold only synthetic clips.

Each folder was made by the commands in its `made-by.sh`. Never make one again: add another.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import simba
from simba.cli import main
from simba.scoring.tensorrt_runtime import read_engine_card
from simba.storage.reading import read_file
from simba.storage.weights import save_tensors, tensors_of
from simba.training.checkpoint import Checkpoint
from tests.support import ROOT, cli, weights

VERSIONS = sorted((ROOT / "tests/stored").glob("[0-9]*"))
ENGINE_DESCRIPTIONS = sorted((ROOT / "tests/stored/engines").glob("*.engine.json"))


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


@pytest.mark.parametrize("path", ENGINE_DESCRIPTIONS, ids=lambda path: path.name)
def test_an_engines_description_opens(path):
    about, stored = read_engine_card(path.with_suffix("")), json.loads(path.read_text())
    assert about.card.classes == ("bow", "wave") and about.probe_logits == stored["probe_logits"]
    assert about.card.training["train"]["batch_size"] == 4


def opener_of(name):
    if name == "data":
        return lambda path: list(simba.read(path))
    if name.endswith(".json"):
        return lambda path: read_engine_card(path.with_suffix(""))
    return (lambda path: Checkpoint.find(path.parent)) if "checkpoint" in name else simba.load


@pytest.mark.parametrize(
    "name",
    [
        *("data", "finished/joint/model.safetensors", "stopped/joint/checkpoint.safetensors"),
        *("model.onnx", f"../engines/{len(ENGINE_DESCRIPTIONS)}.engine.json"),
    ],
)
def test_a_flipped_byte_anywhere_is_refused_by_name(name, tmp_path):
    good = (VERSIONS[-1] / name).read_bytes()
    path, random = tmp_path / Path(name).name, np.random.default_rng(0)
    mark = good.index(b"simba-crc32:")
    places = {*range(70), *range(len(good) - 200, len(good)), *range(mark - 20, mark + 20)}
    for place in {*places, *random.integers(len(good), size=200)}:
        flipped = bytearray(good)
        flipped[place] ^= 1 << random.integers(8)
        path.write_bytes(flipped)
        with pytest.raises(simba.SimbaError, match=re.escape(str(path))):
            opener_of(name)(path)
    path.write_bytes(good)
    assert opener_of(name)(path)


@pytest.mark.parametrize("folder", [VERSIONS[0], VERSIONS[-1]], ids=lambda folder: folder.name)
def test_a_large_data_set_is_verified_as_its_clips_are_used(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("simba.data.store.VERIFIED_AT_ONCE_BYTES", 0)
    damaged = bytearray((folder / "data").read_bytes())
    damaged[100] ^= 1
    (path := tmp_path / "large.simba").write_bytes(damaged)
    assert simba.read(path)[1].name
    arguments = folder / "finished/config.yaml", f"data.path={path}", "score=true"
    for command in (
        ("train", *arguments, f"out={tmp_path}"),
        ("predict", folder / "finished", path),
    ):
        result = CliRunner().invoke(main, list(map(str, command)))
        assert result.exit_code == 1 and f"{path} is damaged, in the clip bow/0" in result.stderr


def test_scoring_never_validates_the_record_of_training(tmp_path):
    file = read_file(VERSIONS[-1] / "finished/joint/model.safetensors")
    later = file.card.training | {"train": {"a_new_setting": 1}, "folds": 5}
    later["selection"] = later["selection"] | {"a_new_key": "subject"}
    path, data = tmp_path / "later.safetensors", VERSIONS[-1] / "data"
    save_tensors(path, tensors_of(file), file.card.model_copy(update={"training": later}))
    assert cli("evaluate", path, data).stdout == cli("evaluate", file.path, data).stdout
    assert "a_new_setting=1" in cli("info", path).stdout
