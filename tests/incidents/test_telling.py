"""The right person hears the right thing."""

import asyncio
import sys

import pytest
from aiohttp import ClientSession

from exporter.config import thresholds
from exporter.config.web import read_web_config
from exporter.incidents.record import summary
from exporter.report import child
from exporter.report.account import ReportData
from exporter.report.history import report_of
from exporter.report.story import story_of
from exporter.storage import reader
from exporter.storage.answer import History
from exporter.web.page import render
from exporter.web.server import Listener
from tests.support.programs import free_port
from tests.support.served import Served, closed_for, watched


async def crash(it, worker, seconds):
    await worker.die()
    await it.run(seconds)
    await worker.open()


def card(it, record):
    return (
        render(it.status, {"incident": record.id}, it.records)
        .partition('id="story"')[2]
        .partition("</section>")[0]
    )


async def test_an_outage_is_dated_from_when_the_last_worker_went(whole):
    it = await watched(whole, a := Served(), b := Served())
    a.hung = True
    await it.run(90)
    await crash(it, b, 50)
    await it.run(30)
    assert closed_for(await it.history()) == 50
    assert sum(record.incident.unavailable_seconds for record in it.records) == 50


async def test_the_report_counts_only_requests_that_were_seen(whole):
    it = await watched(whole, worker := Served(load=10))
    for _ in range(2):
        await crash(it, worker, 60)
        await it.run(60)
    account = report_of([await it.history()], thresholds.load()).account
    said = " ".join(story_of(ReportData(account, {}, 0), 0.99, "").whole)
    assert (account.figures.spreads["ttft"].within, account.figures.budget_left) == (1, None)
    assert "100.0% were within 5 s. That is of the requests seen, and leaves out 2 min" in said
    assert not {"meeting", "met"} & set(said.split())


async def test_every_loss_of_service_is_told(whole):
    it = await watched(whole, worker := Served())
    for _ in range(4):
        began, count = it.now, len(it.sent)
        await crash(it, worker, 40)
        assert (it.kinds[count:], it.sent_at[count] - began) == (["failure"], 15)
        await it.run(270)
    await it.run(60)
    assert (len(it.records), it.kinds[-1]) == (1, "success")


async def test_an_hour_of_flapping_is_told_every_five_minutes(whole):
    it = await watched(whole, worker := Served())
    for _ in range(30):
        await crash(it, worker, 60)
        await it.run(60)
    await it.run(600)
    assert len(it.sent) <= 3 + 12 + 1
    assert sum(f"{m.title} {m.body}".count("lost service") for m in it.sent) == 28
    assert (len(it.records), it.kinds[-1]) == (1, "success")


async def test_each_fault_is_told_with_its_own_evidence(whole):
    it = await watched(whole, a := Served(), b := Served(), Served(), local=True)
    a.hung = True
    await it.run(10)
    await b.die()
    await it.run(120)
    (record,) = it.records
    crashed, hung = it.sent
    assert crashed.title.endswith(f"{b.name} went down")
    assert hung.title.endswith(f"{a.name} hung")
    for text in (hung.body, card(it, record)):
        assert f"{a.name} (m) was hung" in text
        assert "was down" not in text
        assert "Restart the worker" in text
    assert {(c.subject, bool(c.folder)) for c in record.captures} == {(a.name, 1), (b.name, 1)}


async def test_a_death_after_a_rolling_restart_has_its_evidence_and_its_message(whole):
    it = await watched(whole, *(workers := [Served() for _ in range(24)]))
    for worker in workers:  # they are killed, so nothing says that it is planned
        await crash(it, worker, 25)
    await it.run(10)
    began, since = it.now, it.time
    await workers[3].die()
    await it.run(60)
    told = [
        at
        for at, m in zip(it.sent_at, it.sent, strict=True)
        if at > began and workers[3].name in m.title
    ]
    assert told[0] - began <= 25
    captures = [each for record in it.records for each in record.captures if each.began > since]
    assert [(each.subject, bool(each.folder)) for each in captures] == [(workers[3].name, True)]


async def test_a_hundred_deployments_that_die_together_are_all_told(whole, stub, tmp_path):
    workers, lines = [Served(load=0) for _ in range(100)], ["deployments:"]
    for number, worker in enumerate(workers):
        worker.stub = await stub(worker.routes)
        lines.append(f"- {{name: d{number}, worker: '{worker.name}'}}")
    (tmp_path / "config.yml").write_text("\n".join(lines))
    it = await whole(flags=[f"--config.file={tmp_path}/config.yml"])
    await asyncio.gather(*(worker.die() for worker in workers))
    await it.run(70)
    await asyncio.gather(*(worker.open() for worker in workers))
    await it.run(30)
    deaths, recoveries = (f"{message.title}\n{message.body}" for message in it.sent)
    assert all(f"{worker.name} went down" in deaths for worker in workers)
    assert all(f"recovered after worker {worker.name} " in recoveries for worker in workers)


async def test_advice_follows_the_present_state(whole):
    it = await watched(whole, worker := Served(), local=True)
    worker.hung = True
    await it.run(70)
    (record,) = it.records
    assert "Restart the worker" in summary(record)
    await worker.die()
    await it.run(5)
    assert "start it again" in summary(record)
    worker.launch(it.time)
    await it.run(10)
    assert "is starting again, so wait" in summary(record)
    await worker.open()
    await it.run(60)
    for text in (summary(record), card(it, record), it.sent[-1].body):
        assert not any(words in text for words in ("is hung", "estart the", "What to do"))


async def test_nobody_is_asked_to_start_a_worker_that_is_starting(whole):
    it = await watched(whole, worker := Served(), local=True)
    await worker.die()
    worker.launch(it.time)
    await it.run(5)
    (message,) = it.sent
    assert ("is starting again" in message.body, "start it again" in message.body) == (True, False)


async def test_abandoned_queries_are_not_answered(whole, monkeypatch):
    it, asked, loop = await watched(whole, Served()), [], asyncio.get_running_loop()
    go_on, answer = asyncio.Event(), reader.answer

    def slow(*given):
        asked.append(given)
        asyncio.run_coroutine_threadsafe(go_on.wait(), loop).result()
        return answer(*given)

    monkeypatch.setattr(reader, "answer", slow)
    listener = Listener(it.rig.site._replace(store=it.store), read_web_config(None))
    url = await listener.open("127.0.0.1", port := free_port())
    async with ClientSession(url) as client:
        for _ in range(40):
            _, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"GET /api/history HTTP/1.1\r\nHost: localhost\r\n\r\n")
            await client.get("/-/healthy")
            writer.close()
        await client.get("/-/healthy")
        go_on.set()
        assert (await client.get("/api/history")).status == 200
    await listener.close()
    assert len(asked) == 2


async def test_a_report_that_takes_too_long_is_stopped(monkeypatch, tmp_path):
    (tmp_path / "python").write_text("#!/bin/sh\nexec sleep 60\n")
    (tmp_path / "python").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setattr(child, "PATIENCE", 0.1)
    with pytest.raises(child.NoReport, match="took over"):
        await child.html_report([History(0, 1, 1, [], {}, {}, [], [], 0)], "", None, None)
