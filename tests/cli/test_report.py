"""The report, in a browser."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from conftest import customers
from playwright.sync_api import sync_playwright

import tabmill

pytestmark = pytest.mark.slow
SCRIPT = '<script>document.title="x"</script>'
IMAGE = '"><img src=x>&amp;'
BRIEF = {"boost.n_estimators": 40, "boost.learning_rate": 0.2, "mlp.epochs": 10}


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        assert not os.environ.get("TABMILL_TEST_NO_SKIPS"), "there is no chromium"
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def opened(browser, path, **options):
    """The page, and the addresses that it asked for."""
    page, asked = browser.new_context(offline=True, **options).new_page(), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(path.as_uri())
    return page, asked


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    frame, path = customers(), tmp_path_factory.mktemp("report") / "r.html"
    frame = frame.replace({"yes": SCRIPT, "b": IMAGE}).rename(
        columns={"age": IMAGE + "w" * 90, "y": SCRIPT}
    )
    frame[SCRIPT + "_id"] = np.arange(600)
    tabmill.fit(frame, SCRIPT, models="boost,mlp", effort="fast", params=BRIEF, report=path)
    return path


def test_it_has_every_part_loads_nothing_and_keeps_names_as_text(browser, report):
    page, asked = opened(browser, report)
    assert asked == [report.as_uri()]
    assert page.locator("script, img").count() == 0
    assert page.title() == page.inner_text("h1") == f"A model of {SCRIPT}"
    sections = [
        "How good is it?",
        "Compared with what?",
        "On which rows?",
        "Warnings",
        "Leaderboard",
        "On held-out rows",
        "Importance",
        "Effects",
        "Device plan",
    ]
    assert page.locator("h2").all_inner_texts() == sections
    titles = [caption.splitlines()[0] for caption in page.locator("figcaption").all_inner_texts()]
    assert titles[:4] == ["Learning curves", "ROC curve", "Calibration", "Confusion matrix"]
    assert {IMAGE + "w" * 90, "plan", "spend"} <= set(titles)
    assert "Scored on 600 rows, by 4-fold cross-validation" in page.inner_text("main")


@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("dark", 340)])
def test_it_fits_the_screen_and_follows_the_colour_scheme(browser, report, scheme, width):
    page, _ = opened(browser, report, color_scheme=scheme, viewport={"width": width, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == width
    colours = page.evaluate(
        "[getComputedStyle(document.body)].flatMap(s => [s.color, s.backgroundColor])"
    )
    ink, paper = (int(colour[4:].split(",")[0]) for colour in colours)
    assert (paper - ink if scheme == "light" else ink - paper) > 180
    assert all(chart.bounding_box()["width"] > 250 for chart in page.locator("svg").all())


def test_the_command_takes_effects_and_scores_from_a_table(auto, frame):
    frame["when"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.age * 9, "D")
    frame.to_csv(auto.folder / "t.csv", index=False)
    frame.drop(columns="age").to_csv(auto.folder / "bare.csv", index=False)
    auto("fit", "t.csv", "--target=age", "--effort=fast", "--report=first.html")
    auto("report", "t.tabmill")
    page = (auto.folder / "t.html").read_text()
    assert page == (auto.folder / "first.html").read_text()
    assert ("Residuals" in page, "NaN" in page, "On the given table" in page) == (
        True,
        False,
        False,
    )
    assert "Scored on 600 rows. If" in auto("report", "t.tabmill", "t.csv", "-o", "-").stdout
    assert "was not scored" in auto("report", "t.tabmill", "bare.csv", "-o", "-").stdout
    assert "also an input" in auto("report", "t.tabmill", "-o", "t.tabmill", status=2).stderr


def test_a_notebook_gets_a_summary_and_a_model_with_no_score_a_report(frame, model):
    assert "<td>boost</td>" in model._repr_html_()
    assert "so there is no score" in model.report(X=frame)
    assert "<td>log_loss</td>" in model.report(X=frame.drop(columns="y"), y=frame.y)
