"""The HTML report, driven in Chromium."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.report import noisy, scenes
from tests.report.scenes import failed, passed, rendered, results, task
from tests.support.builders import write_results, write_task

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="no Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    assert CHROMIUM, "CI needs Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture(scope="module")
def profile(browser):
    """A report stores nothing in the browser, so each test needs only a page of its own."""
    return browser.new_context(offline=True)


@pytest.fixture
def visit(profile, tmp_path):
    """Opens a report, and afterwards checks that it raised no error and asked for nothing."""
    page = profile.new_page()
    path = tmp_path / "report.html"
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: requests.append(request.url.partition("#")[0]))

    def visit(scene=None, address=""):
        """With no scene, the test has written `report.html` itself."""
        if scene:
            html = noisy.rendered(scene, "html") if callable(scene) else rendered("html", *scene)
            path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri() + address)
        return page

    yield visit
    page.close()
    assert (complaints, set(requests)) == ([], {path.as_uri()})


def ids(page):
    return page.locator("tr.task th a").all_text_contents()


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
    page.keyboard.press("Enter")
    base, candidate = page.locator(".sides > div").all()
    expect(base).to_contain_text("write_file → read_file")
    expect(candidate).to_contain_text("✗ final_matches: the answer lacks 'done'")
    page.keyboard.press("Enter")
    expect(page.locator(".sides")).to_have_count(0)


def test_columns_sort_by_value_or_by_change(visit):
    page = visit(scenes.broad())
    page.get_by_role("button", name="Cost", exact=True).dblclick()
    assert ids(page)[0] == "tool-call"
    page.get_by_role("button", name="Pass rate").dblclick()
    page.get_by_label("Sort columns by").select_option("change")
    assert (ids(page)[0], ids(page)[-1]) == ("delegate-to-subagent", "cancel-order")
    page.get_by_label("Show").select_option("failing")
    assert ids(page) == ["cancel-order"]


def test_the_grid_and_the_plot_show_the_attempts(visit):
    page = visit(scenes.one_regression())
    expect(page.locator("tr.worse .attempt")).to_have_text([*"✓✓✓✕✕✕"])
    interval = page.locator("#plot .worse line.candidate")
    ends = [float(interval.get_attribute(end).removesuffix("%")) for end in ("x1", "x2")]
    assert ends == pytest.approx([0, 56.1], abs=0.1)
    expect(page.locator("#plot circle")).to_have_count(10 * 2 * 3)


def test_a_large_suite_is_drawn_a_page_at_a_time(visit):
    page = visit(scenes.large(500))
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("status")).to_have_text("26–42 of 42")
    page.get_by_role("link", name="458 tasks with no significant change").click()
    expect(page.get_by_role("status")).to_have_text("26–50 of 500")
    expect(page.locator("tr.task")).to_have_count(25)
    page.get_by_label("Find").fill("case-0499")
    assert ids(page) == ["support/case-0499"]


@pytest.mark.parametrize("scene", [scenes.outage, scenes.no_baseline])
def test_missing_figures_draw_cleanly_in_light_and_dark(visit, scene):
    page = visit(scene())
    page.locator("tr.task th a").first.click()
    expect(page.locator(".sides")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 24)")


def test_markup_in_an_answer_is_shown_as_text(visit):
    markup = "</script><img src=x onerror=alert(1)><!--"
    page = visit((results(task(markup, passed())), results(task(markup, failed(markup, final_text=markup)))))
    page.locator("tr.task th a").click()
    expect(page.locator("blockquote").last).to_have_text(markup)
    expect(page.locator("img")).to_have_count(0)


def test_the_view_is_in_the_address_and_survives_reload_and_back(visit):
    page = visit(noisy.one_broken)
    assert ids(page) == [noisy.BROKEN]
    page.get_by_role("link", name="billing", exact=True).click()
    expect(page.locator("#tasks-title")).to_be_focused()
    page.get_by_label("Find").press_sequentially("ing-1")
    page.get_by_role("button", name="Task", exact=True).dblclick()
    page.get_by_role("link", name="billing-12").click()
    assert page.url.endswith("#group=folder%3Abilling&find=ing-1&sort=id&order=descending&task=billing-12")
    descending = [f"billing-{number}" for number in (*range(19, 9, -1), 1)]

    page.reload()
    assert ids(page) == descending
    expect(page.get_by_label("Find")).to_have_value("ing-1")
    expect(page.locator("[aria-sort=descending]")).to_have_text("Task")
    expect(page.locator("tr.detail")).to_contain_text("evals/tasks/billing/billing-12.yaml")

    page.go_back()
    expect(page.locator("tr.detail")).to_have_count(0)
    page.go_back()
    expect(page.locator("tr.task th a")).to_have_text(descending[::-1])
    page.go_back()
    page.go_back()
    expect(page.get_by_role("status")).to_have_text("1–25 of 30")
    expect(page.get_by_label("Find")).to_have_value("")


def test_a_tasks_name_leads_to_its_row_and_focus_is_never_lost(visit):
    page = visit(noisy.one_broken, "#find=billing")
    page.locator("h1 a").click()
    row = page.locator("tr.task th a")
    expect(row).to_be_focused()
    expect(page.locator(".sides")).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(page.locator(".sides")).to_have_count(0)
    expect(row).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#fold")).to_be_focused()
    page.get_by_role("link", name="billing-3", exact=True).focus()
    page.go_back()
    expect(page.locator("#tasks-title")).to_be_focused()


@pytest.mark.parametrize("address", ["#task=search-30", "#page=-3&sort=nothing&task=%ZZ", "#page=99&all=1"])
def test_any_address_shows_some_tasks(visit, address):
    page = visit(noisy.one_broken, address)
    assert ("search-30" in ids(page)) == ("nothing" not in address)
    assert ids(page)


def test_the_total_follows_the_filter(visit):
    page = visit(noisy.one_folder)
    rate = page.locator("tfoot .rate")
    expect(rate).to_contain_text("±")
    page.locator("#group").select_option("folder:billing")
    expect(page.locator("tfoot th")).to_have_text("Total of these 30")
    assert rate.text_content() in page.locator(".groups .worse .rate").first.text_content()
    page.get_by_label("Find").fill("billing-30")
    totals, row = (page.locator(f"{part} .figure").all_text_contents() for part in ("tfoot", "tr.task"))
    assert all(shown.startswith(total) for shown, total in zip(row[:4], totals[:4], strict=True))


def test_like_attempts_fold_and_the_first_difference_is_marked(visit):
    before = [failed(tools=["odd"]), *[passed(final_text="It is 42 kg.")] * 3]
    wrong = [failed(tools=passed()["tools"], final_text=f"It is {number} kg.") for number in (41, 41, 7)]
    base = results(task("words", *before), task("tools", passed()))
    page = visit(
        (base, results(task("words", passed(), *wrong), task("tools", failed(tools=["write_todos"]))))
    )
    page.locator("tr.task").get_by_role("link", name="words").click()
    titles = [title.split(" · ")[0] for title in page.locator(".sides h4").all_text_contents()]
    assert titles == ["✓ passed ×3", "✕ failed", "✕ failed ×3", "✓ passed"]
    expect(page.locator("mark")).to_have_text(["42", "41"])
    page.get_by_text("Worded differently (1)").click()
    expect(page.get_by_text("It is 7 kg.")).to_be_visible()
    page.locator("tr.task").get_by_role("link", name="tools").click()
    expect(page.locator("mark")).to_have_text(["write_file", "(stops)"])
    expect(page.locator("abbr", has_text="flaky")).to_have_attribute("title", re.compile("passes and fails"))


def test_a_runs_page_shows_the_question_and_a_shared_conversation(visit, run, tmp_path):
    script = {"text": "no", "calls": [{"name": "lookup", "output": "order A-17"}]}
    write_task(tmp_path, input="Where is\nmy order?", description="Tracks a parcel.", script=script)
    base = write_results(tmp_path / "base.json", {"greet": "P" * 20})
    run("--baseline", base, "--report", "report.html", "--share-conversations")
    page = visit(address="#task=greet")
    expect(page.locator(".detail dd")).to_contain_text(
        ["Tracks a parcel.", "greet.json", "Where is\nmy order?"]
    )
    page.get_by_text("A failing conversation, in full").click()
    expect(page.locator(".entry strong")).to_have_text(["User", "Calls lookup", "Gets", "Assistant"])
    expect(page.locator(".entry.call pre")).to_have_text("order A-17")


def test_the_step_that_failed_stands_out_in_a_conversation(visit, run, tmp_path):
    check = {"kind": "final_contains", "value": "A17"}
    steps = [{"input": "Hi."}, {"input": "Which order?", "checks": [check]}, {"input": "Say hello."}]
    write_task(tmp_path, steps=steps)
    run("--report", "report.html", "--share-conversations")
    page = visit()
    page.get_by_text("Read a failing conversation").get_by_role("link").click()
    expect(page.locator(".sides blockquote")).to_have_text("Which order?")
    page.get_by_text("A failing conversation, in full").click()
    expect(page.locator(".step h4")).to_have_text(["Step 1", "Step 2: failed", "Step 3"])
    expect(page.locator(".step.failed li")).to_contain_text("final_contains")
    expect(page.locator(".step.failed")).to_have_css("border-left-color", "rgb(196, 34, 47)")


def test_a_link_scrolls_to_its_task_each_time(visit):
    page = visit(noisy.one_broken)
    page.set_viewport_size({"width": 1000, "height": 400})
    for _ in range(2):
        page.locator("h1 a").click()
        expect(page.locator("tr.task th a")).to_be_in_viewport()
        expect(page.locator("h1")).not_to_be_in_viewport()


@pytest.mark.parametrize("address", ["#find=billing", "#show=worse", "#sort=id"])
def test_a_link_with_only_a_filter_opens_at_the_table(visit, address):
    expect(visit(noisy.one_broken, address).locator("#tasks-title")).to_be_in_viewport()


def test_closing_a_task_that_a_link_opened_leaves_the_list_as_it_is(visit):
    page = visit(noisy.one_broken, "#task=search-3")
    listed = ids(page)
    page.get_by_role("link", name="search-3", exact=True).click()
    expect(page.locator("tr.detail")).to_have_count(0)
    assert ids(page) == listed


@pytest.mark.parametrize(("words", "found"), [("$49.99", "refund-policy"), ("web_search", "tool-call")])
def test_answers_and_tools_can_be_searched_for(visit, words, found):
    page = visit(scenes.broad())
    page.get_by_label("Find").fill(words)
    assert ids(page) == [found]


def test_the_trend_can_be_read_by_keyboard_and_by_touch(visit):
    page = visit(noisy.drift)
    commits = [run.commit[:7] for run in noisy.drift()[0].comparison.base.history.runs]
    figures = page.locator("#history-figures")
    expect(figures).to_contain_text(commits[-1])
    page.locator("#history").press("ArrowLeft")
    expect(figures).to_have_text(re.compile(rf"{commits[-2]} · 2026-03-17 · [\d.]+%"))
    left = page.locator("#history").bounding_box()["x"]
    page.locator("#history").dispatch_event("pointerdown", {"pointerType": "touch", "clientX": left + 9})
    expect(figures).to_contain_text(commits[0])


CUT_OFF = """[...document.querySelectorAll("body *")].filter((node) => {
  const box = node.getBoundingClientRect();
  const spills = node instanceof HTMLElement && node.clientWidth && node.scrollWidth > node.clientWidth + 1;
  return box.width && (box.left < 0 || box.right > innerWidth || (spills && !node.querySelector("svg")));
}).map((node) => node.outerHTML.slice(0, 80))"""


@pytest.mark.parametrize("width", [390, 1280])
def test_nothing_is_cut_off_and_a_phone_stacks_the_two_sides(visit, width):
    long = "support/refunds/" + "a_very_long_name_" * 6
    attempts = (
        passed(cost_micro_cents=123),
        failed(long, tools=[long] * 3, final_text=long, duration_ms=10**7),
    )
    wordy = [results(task(long, *[each] * 12, folder=long, model=long)) for each in attempts]
    for scene, task_id in ((noisy.one_broken, noisy.BROKEN), (noisy.drift, "search-9"), (wordy, long)):
        page = visit(scene, f"#task={task_id}")
        page.set_viewport_size({"width": width, "height": 800})
        page.reload()
        assert page.evaluate(CUT_OFF) == []
        base, candidate = (side.bounding_box() for side in page.locator(".sides > div").all())
        assert (base["x"] == candidate["x"], base["y"] == candidate["y"]) == (width == 390, width == 1280)


def test_the_trend_names_its_commits_and_marks_the_drift(visit):
    page, history = visit(noisy.drift), noisy.drift()[0].comparison.base.history
    hints = page.locator("#history circle title").all_text_contents()
    assert [hint[:7] for hint in hints] == [run.commit[:7] for run in history.runs]
    expect(page.locator("#history .commit").last).to_have_text(history.runs[-1].commit[:7])
    expect(page.locator("#history circle.drifted")).to_have_count(len(hints) + 1 - history.drift.since)


def test_the_policy_stops_any_other_script(browser):
    page = browser.new_page(offline=True)
    page.set_content(
        rendered("html", *scenes.clean()).replace("</main>", "</main><script>stray = 1</script>")
    )
    expect(page.locator("tr.task")).to_have_count(10)
    assert page.evaluate("typeof stray") == "undefined"
    page.close()
