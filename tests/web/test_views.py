"""Several models and deployments, the past, and what goes wrong, in a real browser."""

import asyncio
import os
import re
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from exporter.config.web import read_web_config
from exporter.signals import gpu
from exporter.signals.gpu import Gpu
from exporter.web.app import make_app
from exporter.web.metrics import MetricsPage
from exporter.web.site import Site
from exporter.web.why import present
from tests.support.pages import Server
from tests.support.programs import get, until
from tests.support.timed import Timed, run
from tests.support.workers import Worker
from tests.web.test_page import visit

DOCS = Path(__file__).parents[2] / "docs"
SCALES = {"ms": 1e-3, "s": 1, "k": 1e3, "": 1}

# On the narrowest time axis, over ranges from seconds to months
FEWEST_LABELS = """Promise.all([import('./static/units.js'), import('./static/chart.js')]).then(
  ([{ localTicks }, { STEPS }]) => Math.min(...[10, 45, 200, 700, 5e3, 4e4, 3e5, 7e6].map(span =>
    localTicks(0, 0, 1.8e9, 1.8e9 + span, STEPS.find(step => step / span * 230 >= 56)).length)))"""
# A browser follows a tap with these events, and with none when the finger has left.
TAP = """(plot => {
  plot.scrollIntoView();
  const { x, y } = plot.getBoundingClientRect(), at = { clientX: x + 150, clientY: y + 20 };
  for (const kind of ['mouseenter', 'mousemove']) plot.dispatchEvent(new MouseEvent(kind, at));
})(document.querySelector('.u-over'))"""


class Page:
    def __init__(self, browser, url):
        self.browser, self.url = browser, url
        self.interferes = None  # a handler that answers in the exporter's place

    async def do(self, call, *args):
        """The exporter runs on this loop, so nothing may block it."""
        return await asyncio.to_thread(call, *args)

    async def open(self, query="", *size):
        await self.do(visit, self.browser, self.url + query, *size)

    async def js(self, code):
        return await self.do(self.browser.js, code)

    async def text(self, selector):
        return await self.js(f"document.querySelector('{selector}')?.innerText ?? ''")

    async def shows(self, selector, words):
        code = f"document.querySelector('{selector}')?.innerText ?? ''"
        await self.do(until, lambda: words in self.browser.js(code), 20)

    async def figure(self, series, model=""):
        """As a number, and its class."""
        figure = f"""document.querySelector('[data-series="{series}"][data-model="{model}"] b')"""
        said = await self.do(until, lambda: self.browser.js(f"{figure}?.innerText"), 20)
        digits, unit = re.fullmatch(r"([\d.]+) ?(\w*)", said).groups()
        return float(digits) * SCALES[unit], await self.js(f"{figure}.className")

    async def keep(self, name):
        """For looking at: set PICTURES to a folder."""
        if folder := os.environ.get("PICTURES"):
            await self.do(self.browser.save_screenshot, f"{folder}/{name}.png")


@pytest.fixture
def opened(browser, monkeypatch):
    @asynccontextmanager
    async def make(it):
        @web.middleware
        async def interfere(request, handler):
            return await (page.interferes or (lambda *_: handler(request)))(request, handler)

        monkeypatch.setattr("time.time", lambda: it.time + 0.01)
        site = Site(it.rig.monitor, MetricsPage(dict), it.store, it.incidents)
        app = make_app(site, read_web_config(None))
        app.middlewares.append(interfere)
        async with TestServer(app) as server:
            yield (page := Page(browser, str(server.make_url("/"))))
            await page.do(browser.get, "about:blank")

    return make


def timed(model, **changes):
    worker = Timed(**changes)
    worker.page = Server(model=model)
    worker.page.add("num_requests_total", 100)
    return worker


async def test_a_dead_workers_figures_go_at_once(whole):
    dying, other = timed("dying"), timed("other")
    it = await whole(dying, other)
    await run(it, 120, dying, other)
    own = {"generated", "computed", "ttft_p50", "running"}
    assert own <= (await it.history(model="dying")).latest.keys()
    await dying.stub.stop()
    await run(it, 10, other)
    assert not own & (await it.history(model="dying")).latest.keys()
    both = await it.history()
    assert (both.models["dying"].latest, "ttft_p50" in both.models["other"].latest) == ({}, True)


async def test_two_models_are_never_pooled_and_each_is_coloured_by_the_objective(
    whole, opened, tmp_path
):
    (tmp_path / "own.yml").write_text("ttft_seconds: 1")
    slow, quick = timed("slow", rate=0.15, prompt=50000, spread=0), timed("quick", rate=4)
    it = await whole(slow, quick, flags=["--thresholds", tmp_path / "own.yml"])
    await run(it, 300, slow, quick)
    truth = it.rig.output().by("model", "ttft_percentile_seconds", percentile="50")
    async with opened(it) as page:
        await page.open()
        assert await page.figure("ttft_p50", "slow") == (
            pytest.approx(truth["slow"], 0.1),
            "missed",
        )
        assert await page.figure("ttft_p50", "quick") == (pytest.approx(truth["quick"], 0.1), "met")
        assert (
            await page.js("""document.querySelector('[data-series=ttft_p50][data-model=""]')""")
            is None
        )
        assert await page.js("document.querySelector('#models').getBoundingClientRect().top") < 40
        await page.keep("two-models")
        await page.js("[...document.querySelectorAll('#models a')].at(-1).click()")
        await page.shows("#models [aria-current]", "slow")
        assert (await page.figure("ttft_p50"))[0] == pytest.approx(truth["slow"], rel=0.1)


async def test_a_deployment_shows_only_its_own_and_agrees_with_its_metrics(
    whole, stub, opened, tmp_path
):
    workers = {"calm": Timed(rate=2), "jammed": Timed(2, rate=6, slots=4)}
    urls = {name: [(await stub(each.routes)).address] for name, each in workers.items()}
    urls["jammed"].append("127.0.0.1:1")
    listed = [{"name": name, "workers": [{"url": url} for url in urls[name]]} for name in urls]
    (tmp_path / "c.yml").write_text(yaml.safe_dump({"deployments": listed}))
    it = await whole(flags=["--config.file", tmp_path / "c.yml"])
    await run(it, 300, *workers.values())
    async with opened(it) as page:
        for name, other in (("calm", "jammed"), ("jammed", "calm")):
            await page.open(f"?deployment={name}&model=m")
            metrics = it.rig.output()
            for series, metric, labels in (
                ("generated", "decode_throughput_tokens_per_second", {}),
                ("computed", "prefill_throughput_tokens_per_second", {"source": "computed"}),
                ("ttft_p50", "ttft_percentile_seconds", {"percentile": "50"}),
                ("tpot_p99", "tpot_percentile_seconds", {"percentile": "99"}),
            ):
                truth = metrics.sum(metric, deployment=name, **labels)
                assert (await page.figure(series))[0] == pytest.approx(truth, rel=0.02), series
            said = await page.text("#verdict") + await page.text("#side")
            assert (f"{name}: m" in said, other in said) == (True, False)
            assert ("127.0.0.1:1" in said, "Worker down" in said) == (name == "jammed",) * 2
            await page.keep(f"deployment-{name}")


async def test_each_kind_of_fault_and_every_worker_stay_in_view(whole, opened):
    workers = [Worker("prefill" if n % 4 else "decode") for n in range(40)]
    it = await whole(*workers)
    cards = [Gpu(n, f"GPU-{n}", "H100", {(gpu.UP, ()): float(n != 5)}, {}) for n in range(8)]
    it.rig.gpus = tuple(cards)
    await it.run(15)
    for worker in workers[:14]:
        await worker.stub.stop()
    workers[20].frozen_for = 100
    await it.run(80)
    async with opened(it) as page:
        await page.open()
        await page.keep("forty-workers")
        said = await page.text("#faults")
        assert ("and 13 more workers" in said, "GPU 5" in said, "hung" in said) == (True,) * 3
        seen = "[...document.querySelectorAll('#faults li, #workers .many a, #gpus a')]"
        assert await page.js(f"{seen}.length") >= 3 + 40 + 8
        assert (
            await page.js(f"Math.max(...{seen}.map(e => e.getBoundingClientRect().bottom))") < 1050
        )
        links = await page.js("[...document.querySelectorAll('#faults .help')].map(e => e.href)")
        assert len(links) >= 3
        for link, _, anchor in (each.partition("#") for each in links):
            assert f'id="{anchor}"' in await page.do(get, link)
        index = await page.do(
            get, await page.js("document.querySelector('header > a:last-child').href")
        )
        assert {*re.findall(r'href="([\w-]+\.md)"', index), "README.md"} == {
            each.name for each in DOCS.glob("*.md")
        }


async def test_the_past_is_told_from_now_and_explained(whole, opened):
    it = await whole(worker := Timed())
    await run(it, 200, worker)
    worker.cached, began = 0.05, it.time
    await run(it, 100, worker)
    await worker.stub.stop()
    await it.run(60)
    assert "is unavailable" in present(it.status).notes[0]
    await worker.stub.start()
    worker.cached, ended = 0.7, it.time + 20
    await run(it, 200, worker)
    async with opened(it) as page:
        await page.open(f"?from={began}&to={ended}", 1366, 650)
        await page.shows("#then", "Clients could not be served for 6")
        assert re.search(r"\d\d:\d\d:\d\d to .*\d\d:\d\d:\d\d", await page.text("#then"))
        assert "Cache hits fell" in await page.text("#why-then")
        assert "be served now?" in await page.text("#verdict")
        await page.keep("past")
        heights = "[...document.querySelectorAll('.u-over')].map(e => e.clientHeight)"
        assert min(await page.js(heights)) >= 80
        assert await page.js(FEWEST_LABELS) >= 2
        await page.js("document.querySelector('#then a').click()")
        await page.shows("#verdict", "be served?")
        told = await page.do(get, f"{page.url}api/findings?from={began}&to={ended}")
        assert "Clients could not be served for 60 s" in told
        await page.open(f"?from={it.time + 900}&to={it.time + 990}")
        await page.shows("#then", "no data of this range")


async def test_requests_that_wait_for_a_dead_decode_worker_are_shown(whole, opened):
    prefill, decode = Worker("prefill"), Worker("decode")
    it = await whole(prefill, decode)
    prefill.queues = {"bootstrap": 15}
    await it.run(10)
    await decode.stub.stop()
    await it.run(90)
    async with opened(it) as page:
        await page.open("", 1280, 720)
        await page.keep("dead-decode")
        assert (await page.figure("waiting_room"))[0] == 15
        lines = (
            "[...document.querySelectorAll('#workers td a')].map(a => a.getClientRects().length)"
        )
        assert max(await page.js(lines)) <= 2  # the role, and the address in one piece
        assert "ttft_seconds" in await page.do(get, f"{page.url}exporter/config/thresholds.yml")


async def test_a_tap_is_marked_and_is_undone_by_a_button(whole, opened):
    it = await whole(worker := Timed())
    await run(it, 200, worker)
    async with opened(it) as page:
        await page.open("?range=5m", 390, 800)
        latest = await page.figure("computed")
        await page.js(TAP)
        await page.shows("#moment", "Figures at")
        assert (
            await page.js("document.querySelector('#moment').getBoundingClientRect().bottom") < 800
        )
        assert await page.figure("computed") != latest
        await page.keep("tap")
        await page.js("document.querySelector('#moment button').click()")
        assert await page.js("document.querySelector('#moment').hidden")
        assert await page.figure("computed") == latest


async def test_what_goes_wrong_is_said_in_place(whole, opened):
    it = await whole(worker := Timed())
    await run(it, 30, worker)
    click, released = "document.querySelector('#report').click()", asyncio.Event()

    async def slow(request, handler):
        await (released.wait() if request.path == "/report" else asyncio.sleep(0))
        return await handler(request)

    async def another_password(*_):
        raise web.HTTPUnauthorized

    async with opened(it) as page:
        await page.open("?range=soon")
        await page.shows("#why-then", "The range cannot be read")
        await page.keep("bad-range")
        await page.open(f"?from={it.time - 9000}&to={it.time - 8000}")
        page.interferes = slow
        await page.js(click)
        await page.shows("#reporting", "is being written")
        released.set()
        await page.shows("#reporting", "No worker was watched in this range")
        page.interferes = another_password
        await page.shows("#lost", "no longer accepts this login")
        await page.keep("login")
