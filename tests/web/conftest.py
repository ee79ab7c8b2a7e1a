import os

import pytest
from selenium import webdriver

from tests.support.programs import need


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium")
    quiet = ("background-networking", "component-update", "sync", "gpu", "quic")
    for flag in ("--headless", *(f"--disable-{what}" for what in quiet)):
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(need("chromedriver"))) as driver:
        driver.js = lambda code, *more: driver.execute_script(f"return {code}", *more)
        yield driver
