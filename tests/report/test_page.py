"""The HTML report, driven in Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.report import scenes
from tests.report.scenes import failed, passed, rendered, results, task

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="no Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    assert CHROMIUM, "CI needs Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report, and afterwards checks that it raised no error and asked for nothing."""
    page, path = browser.new_page(offline=True), tmp_path / "report.html"
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: requests.append(request.url))

    def visit(scene):
        path.write_text(rendered("html", *scene), encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert (complaints, set(requests)) == ([], {path.as_uri()})


def ids(page):
    return page.locator("tr.task th button").all_text_contents()


def test_the_keyboard_filters_sorts_and_opens_a_task(visit):
    page = visit(scenes.broad())
    expect(page.locator("h1")).to_contain_text("FAIL")
    page.get_by_label("Find").focus()
    page.keyboard.type("TIMEOUT")
    assert ids(page) == ["read-and-summarise", "tool-error-recovery", "memory-second-session"]
    for _ in range(5):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("[aria-sort=ascending]")).to_have_text("Task")
    assert ids(page)[0] == "memory-second-session"
    for _ in range(7):
        page.keyboard.press("Tab")
    page.keyboard.press("Space")
    base, candidate = page.locator(".sides > div").all()
    expect(base).to_contain_text("write_file → read_file")
    expect(candidate).to_contain_text("✗ final_matches: the answer lacks 'done'")
    page.keyboard.press("Space")
    expect(page.locator(".sides")).to_have_count(0)


def test_columns_sort_by_value_or_by_change(visit):
    page = visit(scenes.broad())
    page.get_by_role("button", name="Cost", exact=True).dblclick()
    assert ids(page)[0] == "tool-call"
    page.get_by_role("button", name="Pass rate").dblclick()
    page.get_by_label("Sort columns by").select_option("change")
    assert (ids(page)[0], ids(page)[-1]) == ("delegate-to-subagent", "cancel-order")
    page.get_by_label("Show").select_option("better")
    assert ids(page) == ["delegate-to-subagent"]


def test_the_grid_and_the_plot_show_the_attempts(visit):
    page = visit(scenes.one_regression())
    expect(page.locator("tr.worse .attempt")).to_have_text([*"✓✓✓✕✕✕"])
    interval = page.locator("#plot g.worse line.candidate")
    length = float(interval.get_attribute("x2")) - float(interval.get_attribute("x1"))
    assert length / page.evaluate("PLOT.panel") == pytest.approx(0.561, abs=0.001)
    expect(page.locator("#plot circle")).to_have_count(10 * 2 * 3)


def test_a_large_suite_is_drawn_a_page_at_a_time(visit):
    page = visit(scenes.large(500))
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("status")).to_have_text("26–50 of 500")
    expect(page.locator("tr.task")).to_have_count(25)
    page.get_by_label("Find").fill("case-0499")
    assert ids(page) == ["support/case-0499"]


@pytest.mark.parametrize("scene", [scenes.outage, scenes.no_baseline])
def test_missing_figures_draw_cleanly_in_light_and_dark(visit, scene):
    page = visit(scene())
    page.locator("tr.task th button").first.click()
    expect(page.locator(".sides")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 24)")


def test_markup_in_an_answer_is_shown_as_text(visit):
    markup = "</script><img src=x onerror=alert(1)><!--"
    page = visit((results(task(markup, passed())), results(task(markup, failed(markup, final_text=markup)))))
    page.locator("tr.task th button").click()
    expect(page.locator("blockquote").last).to_have_text(markup)
    expect(page.locator("img")).to_have_count(0)


def test_the_policy_stops_any_other_script(browser):
    page = browser.new_page(offline=True)
    page.set_content(
        rendered("html", *scenes.clean()).replace("</main>", "</main><script>stray = 1</script>")
    )
    expect(page.locator("tr.task")).to_have_count(10)
    assert page.evaluate("typeof stray") == "undefined"
    page.close()
