"""The wall, in a real browser."""

import asyncio
import re
from urllib.parse import parse_qs, urlsplit

import pytest
from selenium.webdriver import ActionChains

from tests.support.pages import Server, loads
from tests.support.programs import exporter, get, until

NAME = "<img src=x onerror=document.title=1>"


def visit(browser, url, width=1920, height=1080):
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get(url)


def figures(browser, chart):
    return browser.js(f"document.querySelector('#chart-{chart} figcaption').innerText")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with exporter(tmp_path_factory.mktemp("demo"), "demo") as running:
        yield running


def test_the_demo_opens_on_filled_charts_that_fit_the_screen(browser, demo):
    visit(browser, demo.url)
    until(lambda: browser.js("document.querySelectorAll('.plot.empty').length") == 0)
    assert re.search(r"B/s\s+speed p50", figures(browser, "transfer"))
    assert "Cache hits fell" in browser.js("document.querySelector('#verdict').innerText")
    assert browser.js(
        "[document.documentElement.scrollWidth, document.documentElement.scrollHeight]"
    ) == [1920, 1080]
    assert "is hung" in browser.js("document.querySelector('#events').innerText")
    fetched = browser.js("performance.getEntriesByType('resource').map(r => r.name)")
    assert [name for name in fetched if not name.startswith(demo.url)] == []


@pytest.mark.parametrize("size", [(1366, 650), (1280, 720)])
def test_charts_stay_readable_on_a_low_screen(browser, demo, size):
    visit(browser, demo.url, *size)
    until(lambda: "computed" in figures(browser, "prefill"))
    assert (
        min(browser.js("[...document.querySelectorAll('.u-over')].map(e => e.clientHeight)")) >= 80
    )


@pytest.mark.parametrize("width", [360, 800, 1152])
def test_nothing_is_cut_off_on_a_narrower_screen(browser, demo, width):
    visit(browser, demo.url, width, 800)
    until(lambda: "computed" in figures(browser, "prefill"))
    parts = "[...document.querySelectorAll('.card, .tile, nav a, canvas, figcaption span')]"
    assert browser.js(f"Math.max(...{parts}.map(e => e.getBoundingClientRect().right))") <= width
    assert browser.js(
        "[...document.querySelectorAll('.card')].every(e => e.scrollWidth <= e.clientWidth)"
    )


def test_one_cursor_a_drag_to_zoom_and_links_that_keep_the_view(browser, demo):
    visit(browser, demo.url)
    until(lambda: "generated" in figures(browser, "decode"))
    plot = browser.find_element("css selector", "#chart-prefill .u-over")
    ActionChains(browser).move_to_element_with_offset(plot, -150, 0).perform()
    cursors = "[...document.querySelectorAll('.u-cursor-x')].map(e => e.style.transform)"
    assert len(set(browser.js(cursors))) == 1
    assert browser.js("document.querySelector('#moment').innerText").startswith("Figures at")
    ActionChains(browser).click_and_hold().move_by_offset(100, 0).release().perform()
    span = parse_qs(urlsplit(browser.current_url).query)
    assert int(span["to"][0]) - int(span["from"][0]) == pytest.approx(
        900 * 100 / plot.size["width"], rel=0.05
    )
    until(lambda: "from=" in browser.js("document.querySelector('#workers a').href"))
    browser.find_element("css selector", "#workers a").click()
    until(lambda: "computed" in figures(browser, "prefill"))
    assert parse_qs(urlsplit(browser.current_url).query).items() >= span.items()
    charts = browser.js("[...document.querySelectorAll('figure')].map(e => e.id)")
    assert charts == [f"chart-{name}" for name in ("prefill", "transfer", "queues", "kv")]
    report = get(browser.js("document.querySelector('#report').href") + "&zone=Asia/Tokyo")
    assert "tokens were generated" in report
    assert "JST" in report


async def test_the_page_follows_the_workers_and_says_when_the_exporter_is_gone(
    browser, stub, tmp_path
):
    async def shows(text):
        await asyncio.to_thread(until, lambda: text in browser.js("document.body.innerText"))

    worker = await stub({"/metrics": Server(model=NAME), "/v1/loads": loads(), "/ready": ""})
    flags = ("--worker", worker.address, "--worker", "127.0.0.1:1", "--poll.interval", "0.2")
    with exporter(tmp_path, *flags) as watching:
        await asyncio.to_thread(visit, browser, watching.url)
        await shows("nothing to do")
        await shows(NAME)
        await shows("check the address")
        assert browser.js("document.images.length") == 0
        await worker.stop()
        await shows("Unavailable")
    await shows("The exporter does not answer")


@pytest.mark.parametrize("width", [360, 800, 1000])
def test_no_column_of_a_report_is_cut_off(browser, demo, tmp_path, width):
    (page := tmp_path / "report.html").write_text(get(f"{demo.url}/report?range=1h"))
    visit(browser, page.as_uri(), width, 800)
    cells = "[...document.querySelectorAll('td')]"
    assert browser.js(f"{cells}.length") > 100
    assert browser.js(f"Math.max(...{cells}.map(e => e.getBoundingClientRect().right))") <= width
    assert browser.js(f"{cells}.every(e => e.scrollWidth <= e.clientWidth)")
