import zipfile
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import settings

from benchmarks.interpreter import interpret_kernels
from simba.data.synthetic import animate
from simba.process import spare_old_objects
from tests.support import TINY, cli, reference

spare_old_objects()
if find_spec("triton") and not torch.cuda.is_available():
    interpret_kernels()

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The slowest files start early, so that both workers end together.

    Before them, one worker compiles the kernels, which many ranks would otherwise do at once.
    """
    first = "test_replaying", "test_gpu_path", "test_slurm", "test_distributed", "test_benchmarks"
    places = {name: place for place, name in enumerate(first)}
    items.sort(key=lambda item: places.get(item.path.stem, len(first)))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setenv("SIMBA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("simba.data.download.URLS", ())  # No test reaches the internet.


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A run of four tiny streams on the synthetic clips."""
    out = tmp_path_factory.mktemp("trained")
    cli("train", "demo", *TINY, "train.epochs=8", "train.lr=0.01", f"out={out}")
    return out


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    def unpack(name):
        folder = tmp_path_factory.getbasetemp() / "unpacked"
        if not (folder / name).exists():
            with zipfile.ZipFile(reference(f"data/{name}.zip")) as archive:
                archive.extractall(folder)
        return folder / name

    return unpack


@pytest.fixture
def unwritten_memory_is_nan():
    """With this switch torch fills `empty` tensors with NaN, which exposes unwritten outputs."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def write_class_folders():
    """Writes synthetic clips as `<class>/<clip>.csv`."""

    def write(folder, actions, takes=10):
        random = np.random.default_rng(1)
        for action in actions:
            (folder / action).mkdir(parents=True)
            for take in range(takes):
                clip = animate(action, random)
                np.savetxt(
                    folder / action / f"{take}.csv", clip.reshape(len(clip), -1), "%.6f", ","
                )
        return folder

    return write
