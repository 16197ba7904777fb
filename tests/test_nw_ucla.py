import functools
import http.server
import json
import threading
import zipfile

import numpy as np
import pytest

import simba
from simba import SimbaError
from simba.data import download
from tests.support import QUICK, cli, reference


def test_zip_and_folder_give_the_same_clips(unpacked):
    zipped, folder = simba.read(reference("data/all_sqe.zip")), simba.read(unpacked("all_sqe"))
    assert len(zipped) == 1484 and np.array_equal(zipped.table, folder.table)
    record = json.loads((unpacked("all_sqe") / "a12_s10_e04_v03.json").read_text())
    last = zipped[-1]
    assert (last.name, zipped.classes[last.label], last.splits) == (
        record["file_name"],
        "carry",
        ("test",),
    )
    np.testing.assert_allclose(last.keypoints[:, 0], record["skeletons"], rtol=1e-6)


def test_training_reports_the_copied_test_clips(tmp_path):
    data = f"data.path={reference('data/all_sqe.zip')}"
    printed = cli("train", "nw_ucla_small", data, *QUICK, f"out={tmp_path}").stdout
    assert "top-1 on 464 clips" in printed and "without the 95" in printed
    assert json.loads((tmp_path / "results.json").read_text())["clips_unseen"] == 369


@pytest.fixture
def server(tmp_path):
    """Serves `tmp_path` on loopback."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_download_verifies_content_and_caches(tmp_path, server, monkeypatch):
    with (
        zipfile.ZipFile(reference("data/all_sqe.zip")) as original,
        zipfile.ZipFile(tmp_path / "repacked.zip", "w") as repacked,
        zipfile.ZipFile(tmp_path / "short.zip", "w") as short,
    ):
        for name in reversed(original.namelist()):
            repacked.writestr(f"other/{name}", original.read(name))
        short.writestr(name, original.read(name))
    monkeypatch.setattr(
        download, "URLS", [f"{server}/{n}.zip" for n in ("gone", "short", "repacked")]
    )
    assert len(simba.read("builtin:nw_ucla")) == 1484
    monkeypatch.setattr(download, "URLS", [])
    cached = download.cached_nw_ucla()
    assert cached == tmp_path / "cache/all_sqe.zip"
    cached.write_bytes(b"damaged")
    with pytest.raises(SimbaError, match="Delete it"):
        download.cached_nw_ucla()


def test_a_failed_download_says_what_to_fetch_and_where_to_put_it(tmp_path, server, monkeypatch):
    (tmp_path / "page.zip").write_text("<html>")
    monkeypatch.setattr(download, "URLS", [f"{server}/page.zip"])
    with pytest.raises(SimbaError) as error:
        download.cached_nw_ucla()
    assert f"{server}/page.zip" in str(error.value)
    assert str(tmp_path / "cache/all_sqe.zip") in str(error.value)
    assert not list((tmp_path / "cache").glob("*.zip*"))
