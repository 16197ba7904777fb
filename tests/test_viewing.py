import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import simba
from benchmarks.shapes import NW_UCLA, TINY
from simba.data.clips import Clip
from simba.data.dataset import Dataset
from simba.data.pending import Job, PendingClips
from simba.data.synthetic import animate
from simba.layouts import LAYOUTS
from simba.scoring.evaluation import accuracies
from simba.viewing.animation import views
from simba.viewing.info import cost
from simba.viewing.report import write_report
from tests.support import cli, refusal, require

SYNTHETIC = "builtin:synthetic"
MARKUP = '<img src=x onerror="alert(1)">&amp;'


def made_up_report(path, classes, count):
    """Scores that are right about four times in five."""
    names = [MARKUP, *(f"action with a rather long name {n}" for n in range(1, classes))]
    card = replace(TINY, classes=classes).card().model_copy(update={"classes": tuple(names)})
    random = np.random.default_rng(0)
    keypoints, labels = animate("kick", random)[::6], np.arange(count) % classes
    jobs = (
        Job("", lambda n=n: Clip(f"{MARKUP}{n}", int(labels[n]), keypoints)) for n in range(count)
    )
    dataset = Dataset.collect(PendingClips(MARKUP, card.signature, names, jobs, count))
    logits = random.normal(size=(count, 1, classes)) + 3.2 * np.eye(classes)[labels, None]
    scores = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    write_report(
        path,
        path.parent,
        card,
        dataset,
        np.arange(count),
        scores,
        accuracies(card, dataset, np.arange(count), scores),
    )
    return path


@pytest.fixture(scope="module")
def browser():
    require(chromium := shutil.which("chromium"), "Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, path):
    """Checks that the page raises no error and asks for nothing but itself."""
    page, events = browser.new_page(), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, events.append)
    page.on(
        "request", lambda request: request.url.startswith("data:") or events.append(request.url)
    )
    page.goto(path.as_uri(), wait_until="load")
    assert events == [path.as_uri()]
    return page


def test_a_runs_report(browser, trained):
    page = opened(browser, trained / "report.html")
    assert page.locator("#curves polyline").count() == 2 * 4
    assert page.locator("#streams tr").count() == 1 + 4 + 1
    assert (
        sum(int(n or 0) for n in map(str.strip, page.locator("#matrix td").all_inner_texts()))
        == 120
    )


@pytest.mark.parametrize(("classes", "count"), [(10, 464), (120, 60_000)])
def test_the_report_stays_small_and_names_stay_text(browser, tmp_path, classes, count):
    path = made_up_report(tmp_path / "report.html", classes, count)
    page = opened(browser, path)
    assert path.stat().st_size < 1_000_000
    assert page.locator("#matrix td").count() == classes**2
    assert page.locator("#matrix tbody th").first.text_content().strip() == MARKUP
    assert page.locator("#mistakes small").first.inner_text().startswith(MARKUP)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [300] * 12


def test_evaluate_writes_a_report_over_its_own_only(trained, tmp_path):
    for _ in range(2):
        cli("evaluate", trained / "bone", SYNTHETIC, "--report", tmp_path / "r.html")
    assert "<polyline" in (tmp_path / "r.html").read_text()
    (tmp_path / "r.html").write_text("mine")
    assert "did not write" in refusal(
        "evaluate", trained, SYNTHETIC, "--report", tmp_path / "r.html"
    )


@pytest.mark.parametrize(
    ("up", "axes", "signs"),
    [("y", [0, 1, 2], 1), ("-y", [0, 1], [1, -1]), ("z", [0, 2, 1], 1), ("-x", [1, 0, 2], -1)],
)
def test_a_clip_is_drawn_upright(up, axes, signs):
    layout = LAYOUTS["kinect_v1"].model_copy(update={"up": up})
    clip = animate("wave", np.random.default_rng(0))[..., axes] * signs * 500
    panels, head, foot = views(clip, layout), 3, 15
    assert len(panels) == len(axes) - 1
    for panel in panels:
        assert panel.min() > 0 and panel.max() < 1
        assert (panel[:, 0, foot, 1] - panel[:, 0, head, 1] > 0.5).all()


def test_show(trained, tmp_path):
    out, name = tmp_path / "clip.gif", "synthetic/test/bow/03"
    for _ in range(2):
        printed = cli(
            "show", SYNTHETIC, "--clip", "test/bow/03", "--model", trained, "--out", out
        ).stdout
    frames = next(len(clip.keypoints) for clip in simba.read(SYNTHETIC) if clip.name == name)
    with Image.open(out) as gif:
        assert (gif.n_frames, gif.size) == (frames, (720, 360)) and f"{name}: bow (" in printed
    assert "matches no clip" in refusal("show", SYNTHETIC, "--clip", "x", "--out", out)


def test_info(trained):
    printed = cli("info", trained).stdout
    assert all(
        word in printed for word in ("jumping jack", "kinect_v1", "epochs=8", "240 distinct")
    )
    assert cost(NW_UCLA.card())[1] == pytest.approx(4.2e9, rel=0.02)
