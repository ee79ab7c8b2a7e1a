"""The status page, in a real browser."""

import asyncio
import os

import pytest
from selenium import webdriver

from tests.support.pages import Server, loads
from tests.support.programs import exporter, need, until

NAME = "<img src=x onerror=document.title=1>"


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium")
    quiet = ("background-networking", "component-update", "sync", "gpu", "quic")
    for flag in ("--headless", *(f"--disable-{what}" for what in quiet)):
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(need("chromedriver"))) as driver:
        yield driver


async def test_the_page_follows_the_workers_and_says_when_the_exporter_is_gone(
    browser, stub, tmp_path
):
    async def shows(text):
        await asyncio.to_thread(
            until, lambda: text in browser.execute_script("return document.body.innerText")
        )

    worker = await stub({"/metrics": Server(model=NAME), "/v1/loads": loads(), "/ready": ""})
    with exporter(tmp_path, "--worker", worker.address, "--poll.interval", "0.2") as watching:
        await asyncio.to_thread(browser.get, watching.url)
        await shows("nothing to do")
        await shows(NAME)
        assert browser.execute_script("return document.images.length") == 0
        await worker.stop()
        await shows("the port is closed")
        fetched = browser.execute_script(
            "return performance.getEntriesByType('resource').map(r => r.name)"
        )
        assert set(fetched) == {f"{watching.url}/"}
    await shows("The exporter does not answer")
