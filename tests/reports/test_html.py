"""The page, in a real browser."""

import io
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from pypdf import PdfReader

from dcell_audit import Status, audit
from dcell_audit.core.evidence import Evidence, HeadTest, Strength
from dcell_audit.reports import render

from helpers import logs
from helpers.fixtures import FIXTURES, VAL, only, run_id
from helpers.results import HOSTILE, fine, proven, result, run

MIXED = result(
    run("cheap", gpu_hours=9.0, slurm_job="900", name="Sweep Seven"),
    run("dear", gpu_hours=100.0, slurm_job="1000", ranks=("rank1", "rank2")),
    run("unknown"),
    fine("a b/version_0", gpu_hours=500.0),
    run("idle", Status.SKIPPED, "It never trained."),
)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def bundled():
    return audit(FIXTURES, data=VAL)


@pytest.fixture
def estimated(tmp_path):
    rows = logs.history(400, started=logs.BEFORE_FIX)
    return only(audit(logs.write_export(tmp_path / "run", rows, reduction=None)))


@pytest.fixture
def show(browser, tmp_path):
    page, events = browser.new_page(offline=True), []
    for kind in ("request", "pageerror", "dialog", "console"):
        page.on(kind, lambda event: events.append(event))

    def open_report(found, link=""):
        (tmp_path / "report.html").write_text(render(found, "html"), "utf-8")
        page.goto((tmp_path / "report.html").as_uri() + link)
        return page

    yield open_report
    page.close()
    assert len(events) == 1  # the page itself: nothing else was fetched, and nothing went wrong


def listed(page):
    return page.locator(".row button:visible").all_inner_texts()


def chart(page, title):
    figure = page.locator("figure.chart:visible", has_text=title).first
    figure.scroll_into_view_if_needed()
    figure.locator(".trace").first.wait_for(state="attached")
    return figure


def texts(figure, selector):
    return figure.locator(selector).all_text_contents()


def test_the_answer_comes_first_and_leads_to_the_proof(show, bundled):
    page = show(bundled)
    assert page.inner_text("h1") == "8 runs: 3 affected, 1 inconclusive, 4 unaffected."
    assert page.locator("#answer h2 span").all_inner_texts() == [
        "Retrain",
        "Keep, with corrected numbers",
        "Needs more evidence",
        "Fine",
    ]
    page.click(f"#answer >> text={run_id('legacy')}")
    text = page.inner_text(f"#run-{run_id('legacy')}")
    for words in ["Which numbers stand", "checkpoint replay", "val/auxiliary_loss at step 62"]:
        assert words in text
    assert "estimate" not in text.lower()
    page.click("#answer >> text=leaked")
    corrected = chart(page, "Training loss by group, corrected")
    assert corrected.locator(".point").count() == 4 * 5


def test_distances_lie_on_a_scale_that_tells_them_apart(show):
    page = show(result(proven()))
    left = "(own, part) => parseFloat(getComputedStyle(own, part).left)"
    tracks = page.locator(".track").all()
    total, mean, legacy = (track.evaluate(left, "::after") for track in tracks)
    tolerance = tracks[0].evaluate(left, "::before")
    decade = tracks[0].bounding_box()["width"] / 12
    powers = [(at - legacy) / decade for at in (tolerance, mean, total)]
    assert powers == pytest.approx(np.log10([10, 2e4, 3.8e7]), abs=0.05)
    assert decade > 25


def test_the_gradient_test_is_drawn_as_heads_against_their_floor(show):
    heads = HeadTest("second moment", (0.1, 0.2, 0.5, 2.0), 3.0)
    found = Evidence("gradients", Strength.PROVEN, ("legacy",), None, "Quiet.", heads=heads)
    figure = chart(show(result(proven(found))), "Gradient test")
    floor = figure.locator(".shapelayer path").first.bounding_box()["y"]
    below = [dot.bounding_box()["y"] > floor for dot in figure.locator(".point").all()]
    assert below == [True, True, True, False]
    assert texts(figure, ".annotation") == ["floor", "root 3"]


def test_a_chart_gives_values_marks_the_best_epoch_and_zooms(show, estimated):
    page = show(result(estimated))
    figure, scores = chart(page, "Validation MSE"), estimated.scores
    last, best = texts(figure, ".annotation")
    assert (float(last), best) == (
        pytest.approx(scores.last.mse, rel=5e-3),
        f"best MSE, epoch {scores.best.epoch}",
    )
    assert min(len(texts(figure, axis)) for axis in (".xtick", ".ytick")) >= 4
    box = figure.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 0.98 * box["width"], box["y"] + 50)
    figure.locator(".hoverlayer", has_text=f"{scores.last.mse:.6g}").wait_for(state="attached")
    before = texts(figure, ".xtick")
    figure.get_by_role("button", name="Zoom in").press("Enter")
    expect(figure.locator(".xtick").first).not_to_have_text(before[0])


@pytest.mark.parametrize("media", [{}, {"color_scheme": "dark"}])
def test_estimates_differ_from_logged_values_by_more_than_colour(show, estimated, media):
    page = show(result(estimated))
    page.emulate_media(**media)
    dashes = "lines => lines.map(line => getComputedStyle(line).strokeDasharray != 'none')"
    logged, guessed = chart(page, "Validation loss logged"), chart(page, "valid objectives")
    assert logged.locator(".js-line").evaluate_all(dashes) == [False]
    assert guessed.locator(".js-line").evaluate_all(dashes) == [True, True]
    assert [label.split("≈")[0] for label in texts(guessed, ".annotation")] == ["■ mean ", "● sum "]
    ink = guessed.locator(".annotation text").first.evaluate("own => getComputedStyle(own).fill")
    assert ink == page.evaluate("getComputedStyle(document.body).color")


def test_one_spike_among_100_000_steps_is_drawn(show, tmp_path):
    values = 1 + np.random.default_rng(0).random(100_000)
    values[61_803], values[70_000] = 9, np.nan
    rows = [{"step": s, "train/loss": v, "train/auxiliary_loss": 0.5} for s, v in enumerate(values)]
    figure = chart(show(audit(logs.write_export(tmp_path, rows))), "Training loss")
    line, alarm = figure.locator(".plot").evaluate(
        "plot => plot.calcdata.map(trace => trace.map(point => [point.x, point.y ?? 0]))"
    )
    assert max(line, key=lambda point: point[1]) == [61_803, 9]
    assert alarm[0][0] == 70_000


def test_columns_sort_with_the_costliest_first_among_equals(show):
    page = show(MIXED)
    assert listed(page) == ["dear", "cheap", "unknown", "a b/version_0"]
    for column, order in [
        ("GPU-hours", ["a b/version_0", "dear", "cheap", "unknown"]),
        ("GPU-hours", ["cheap", "dear", "a b/version_0", "unknown"]),
        ("SLURM job", ["cheap", "dear", "a b/version_0", "unknown"]),
        ("Run", ["a b/version_0", "cheap", "dear", "unknown"]),
        ("Status", ["dear", "cheap", "unknown", "a b/version_0"]),
    ]:
        page.get_by_role("button", name=column, exact=True).click()
        assert listed(page) == order


def test_search_covers_names_jobs_and_ranks_and_counts(show):
    page = show(MIXED)
    assert page.inner_text("#count") == "4 of 5 runs shown"
    for words, found in [("seven", "cheap"), ("1000", "dear"), ("RANK2", "dear"), ("idle", "idle")]:
        page.fill("#search", words)
        assert (listed(page), page.inner_text("#count")) == ([found], "1 of 5 runs shown")


@pytest.mark.parametrize("name", ["idle", "a b/version_0"])
def test_a_link_names_its_run_and_opens_it_even_if_hidden(show, name):
    page = show(MIXED, f"#run-{name}")
    assert page.locator(".open .row button:visible").all_inner_texts() == ["dear", name]
    page.fill("#search", "dear")
    page.evaluate("location.hash = 'run-cheap'")
    page.locator("#run-cheap .detail").wait_for()
    page.select_option("#status", "unaffected")
    page.click("#answer >> text=cheap")  # the address is already this one
    assert page.locator("#run-cheap .detail").is_visible()


def test_the_keyboard_is_enough(show):
    page = show(MIXED)
    page.focus("#search")
    for key in ["Tab", "Tab", "Space", "Tab", "Enter", *["Tab"] * 7, "Enter"]:
        page.keyboard.press(key)  # show the skipped runs, sort by run, and open the first
    assert listed(page) == ["a b/version_0", "cheap", "dear", "idle", "unknown"]
    assert page.locator(".detail").first.is_visible()
    assert page.get_attribute(".row button", "aria-expanded") == "true"


def test_a_phone_needs_no_sideways_scrolling(show, bundled):
    page = show(bundled)
    page.set_viewport_size({"width": 390, "height": 800})
    page.locator(".run:not(.open) button").evaluate_all("all => all.forEach(one => one.click())")
    chart(page, "Validation MSE")
    expect(page.locator("html")).to_have_js_property("scrollWidth", 390)
    assert page.locator(".track").first.bounding_box()["width"] > 330


def test_paper_has_every_row_and_every_finding(show, estimated):
    statuses = [Status.AFFECTED, Status.UNAFFECTED, Status.SKIPPED]
    runs = [run(f"run{n:02}", statuses[n % 3], f"Finding{n:02}.") for n in range(60)]
    page = show(result(*runs, replace(estimated, gate="pass")))
    page.fill("#search", "run07")
    text = "".join(sheet.extract_text() for sheet in PdfReader(io.BytesIO(page.pdf())).pages)
    assert all(
        f"run{n:02}" in text and f"Finding{n:02}" in text.replace("ﬁ", "fi") for n in range(60)
    )
    assert "best MSE, epoch" in text  # charts that were never on screen
    assert "ESTIMATE" in text
    assert listed(page) == ["run07"]


def test_a_thousand_runs_open_without_drawing_a_chart(show, estimated, tmp_path):
    page = show(result(*(replace(estimated, id=f"run{n:04}") for n in range(1000))))
    assert (tmp_path / "report.html").stat().st_size < 20e6
    assert page.evaluate("window.Plotly") is None
    page.fill("#search", "run0777")
    page.click(".row button:visible")
    chart(page, "Validation MSE")
    assert 0 < page.locator(".js-plotly-plot").count() <= 5


def test_without_scripts_every_run_is_open(browser, bundled):
    page = browser.new_page(java_script_enabled=False)
    page.set_content(render(bundled, "html"))
    assert page.locator(".findings:visible").count() == len(bundled)
    page.close()


def test_users_text_stays_text(show):
    hostile = f'{HOSTILE}"</script></noscript>'
    page = show(result(run(hostile, message=hostile, name=hostile), notes=(hostile,)))
    page.click("#answer a")
    assert page.locator("img").count() == 0
    assert "<img src=x onerror=alert(1)>" in page.inner_text("#runs")
