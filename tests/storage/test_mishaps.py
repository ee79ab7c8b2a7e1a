"""Kills, wrong clocks, full disks and damage cost no history, and invent none."""

import asyncio
import shutil
import socket
import sqlite3
from contextlib import closing
from functools import partial
from itertools import pairwise

import pytest

from exporter.config import thresholds
from exporter.config.settings import ConfigError
from exporter.incidents.record import summary
from exporter.report.history import report_of
from exporter.storage import files, folder, store
from exporter.storage.database import NAME, Database
from exporter.storage.retention import DAY
from tests.support.rig import configure
from tests.support.served import Served, closed_for, watched
from tests.support.stub import HANG
from tests.support.whole import EPOCH

YEAR = 365 * DAY


async def counted(it, start=EPOCH, end=None):
    return (await it.history(start, end)).summary.totals.sums["requests"]


async def outage(it, worker, seconds):
    await worker.die()
    await it.run(seconds)
    await worker.open()


def full_disk(patch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    def no_room(*_):
        raise OSError(28, "No space left on device")

    patch.setattr(Database, "put", full)
    patch.setattr(files, "write", no_room)


@pytest.mark.parametrize("slow_disk", [False, True])
async def test_an_outage_keeps_its_end_through_a_kill(whole, monkeypatch, slow_disk):
    it = await watched(whole, worker := Served())
    await outage(it, worker, 30)
    with monkeypatch.context() as patch:
        if slow_disk:  # so nothing after the outage is saved
            full_disk(patch)
        await it.run(20)
        await it.kill()
    await it.start().run(600)
    history = await it.history()
    (record,) = it.records
    assert closed_for(history) == record.incident.unavailable_seconds == 30 - 5 * slow_disk
    assert ("at least" in record.incident.effect) == slow_disk
    figures = report_of([history], thresholds.load()).account.figures
    assert (figures.unavailable_seconds, figures.failed) == (closed_for(history), 0)


@pytest.mark.parametrize("steps", [(60, -10), (-DAY, DAY), (YEAR, -YEAR), (-YEAR, YEAR)])
async def test_a_clock_that_is_set_loses_nothing(whole, steps):
    it, ranges = await watched(whole, worker := Served()), []
    for step in steps:
        it.offset += step
        ranges.append((it.time, it.time + 125))
        await it.run(120)
    far = abs(steps[0]) > 1000
    assert await counted(it) + far * await counted(it, *ranges[0]) == worker.ended
    assert (await it.history(it.time - 60)).series["requests"][-1] == 0.4
    assert it.records == it.sent == []


@pytest.mark.parametrize("step", [60, -10, YEAR])
async def test_an_outage_keeps_its_length_when_the_clock_is_set(whole, step):
    it = await watched(whole, worker := Served())
    await worker.die()
    await it.run(40)
    it.offset += step
    await it.run(40)
    await worker.open()
    await it.run(60)
    (record,) = it.records
    assert record.incident.unavailable_seconds == closed_for(await it.history(it.time - 600)) == 80
    assert it.kinds == ["failure", "success"]


@pytest.mark.parametrize("wrong", [YEAR, -YEAR])
async def test_one_start_with_a_wrong_clock_deletes_nothing(whole, wrong):
    it = await watched(whole, worker := Served())
    await outage(it, worker, 30)
    await it.run(60)
    before = worker.ended
    for step in (wrong, -wrong):
        await it.stop()
        it.offset += step
        meanwhile = worker.ended - before
        await it.start().run(130)
    history = await it.history()
    assert history.summary.totals.sums["requests"] == worker.ended - meanwhile
    assert (closed_for(history), history.newest, len(it.records)) == (30, it.time, 1)
    assert list(it.folder.glob("incidents/*/*/setup.txt"))
    assert (await it.history(it.time - 100)).series["requests"] == [0.4] * 20
    assert await counted(it, it.time - 3 * DAY) == worker.ended - meanwhile


async def test_data_and_incidents_age_while_the_exporter_runs(whole):
    it = await watched(whole, worker := Served(), flags=["--storage.retention=10m"])
    await outage(it, worker, 30)
    await it.run(900)
    # It expires once a minute, and by whole minutes.
    assert 600 * 0.4 <= await counted(it) <= 720 * 0.4
    assert it.records == list(it.folder.glob("incidents/*")) == []


def test_a_retention_without_a_unit_is_refused():
    with pytest.raises(ConfigError, match="'90' needs a unit: write 90d"):
        configure("--storage.retention=90")


@pytest.mark.parametrize("address", [":10930", "127.0.0.1:9999"])
async def test_a_new_listen_address_keeps_the_folder_and_two_exporters_do_not_collide(
    whole, tmp_path, address
):
    it = await watched(whole, Served())
    await it.stop()
    shutil.copytree(it.folder, tmp_path / "base/127.0.0.1-10930")

    def claim(*flags):
        config = configure(f"--storage.path={tmp_path}/base", *flags)
        return folder.claim(config, partial(store.has_watched, config))

    stranger = claim("--worker=gpu-9", "--web.listen-address=:1")
    moved = claim(*it.flags, f"--web.listen-address={address}")
    twin = claim(*it.flags, "--web.listen-address=:2")
    assert [(each / NAME).exists() for each in (stranger, moved, twin)] == [False, True, False]


DAMAGE = {
    "a bit of a number": (
        "UPDATE samples SET data = substr(data, 1, 12) || x'07' || substr(data, 14)",
        2,
    ),
    "no sample at all": ("UPDATE samples SET data = x'ff00'", 2),
    "text": ("UPDATE samples SET data = 'text'", 2),
    "a figure of a later release": ("UPDATE names SET name = 'new' WHERE name = 'ttft'", 0),
    "a name that is no text": (
        "UPDATE names SET name = CAST(x'ff' AS TEXT) WHERE name = 'ttft'",
        0,
    ),
    "an event": ("UPDATE events SET data = x'7bff' WHERE rowid = 1", 0),
    "a finding of a later release": (
        "UPDATE events SET data = replace(data, '\"outage', '\"new')",
        0,
    ),
    "a spell": ("UPDATE spells SET facts = '{' WHERE facts LIKE '%worker%' AND rowid = 2", 0),
    "the outbox": ("UPDATE state SET data = x'00' WHERE name = 'outbox'", 0),
}


@pytest.mark.parametrize("name", DAMAGE)
async def test_a_damaged_row_costs_only_itself(whole, name):
    it, (query, lost) = await watched(whole, worker := Served()), DAMAGE[name]
    await outage(it, worker, 30)
    await it.run(40)
    await it.stop()
    with closing(sqlite3.connect(it.folder / NAME)) as sql, sql:
        one_poll = f" WHERE step = 0 AND end = {1000 * (it.time - 5)}" if lost else ""
        sql.execute(query + one_poll)
    await it.start().run(5)
    history = await it.history()
    assert history.summary.totals.sums["requests"] == worker.ended - lost
    assert (closed_for(history), len(it.records)) == (30, 1)
    assert report_of([history], thresholds.load())
    assert not list(it.folder.glob("*.damaged"))


async def test_a_damaged_page_costs_only_its_rows(whole, caplog):
    it = await watched(whole, worker := Served())
    await it.run(1800)
    await it.stop()
    data = bytearray((it.folder / NAME).read_bytes())
    middle = [
        n for n in range(4096, len(data), 4096) if data[n] == 10 and b"\xc1" in data[n : n + 4096]
    ]
    data[middle[len(middle) // 2]] = 0xFF  # the kind of a leaf of the samples
    (it.folder / NAME).write_bytes(data)
    await it.start().run(5)
    for start in range(int(EPOCH), int(it.time), 600):
        await it.history(start, start + 600)
    assert worker.ended - 60 <= await counted(it) <= worker.ended
    assert (it.folder / f"{NAME}.damaged").exists()
    assert len([line for line in caplog.messages if "set aside" in line]) == 1


async def test_a_file_that_is_no_database_is_set_aside_and_the_incidents_stay(whole):
    it = await watched(whole, worker := Served())
    await outage(it, worker, 30)
    await it.run(60)
    await it.stop()
    (it.folder / NAME).write_bytes(b"not a database" * 500)
    await it.start().run(50)
    assert (await counted(it), len(it.records), it.kinds) == (18, 1, ["failure", "success"])
    assert (it.folder / f"{NAME}.damaged").read_bytes().startswith(b"not a")


async def test_a_newer_format_is_left_alone(whole, caplog):
    it = await watched(whole, Served())
    await it.stop()
    with closing(sqlite3.connect(it.folder / NAME)) as sql:
        sql.execute("PRAGMA user_version = 3")
    before = (it.folder / NAME).read_bytes()
    await it.start().run(30)
    assert ((it.folder / NAME).read_bytes(), len(caplog.messages)) == (before, 1)


async def test_a_locked_file_is_said_once_and_catches_up(whole, caplog):
    it = await watched(whole, worker := Served())
    with closing(sqlite3.connect(it.folder / NAME, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        await it.run(10)
    await it.run(5)
    assert (await counted(it), len(caplog.messages)) == (worker.ended, 1)


async def test_on_a_full_disk_the_history_is_read_and_everything_is_saved_later(whole, monkeypatch):
    it = await watched(whole, worker := Served())
    before = worker.ended
    with monkeypatch.context() as patch:
        full_disk(patch)
        await outage(it, worker, 30)
        await it.run(900)
        assert (await counted(it), it.kinds) == (before, ["failure", "success"])
    await it.run(5)
    await it.kill()
    await it.start().run(5)
    assert (await counted(it), closed_for(await it.history())) == (worker.ended, 30)
    assert (len(it.records), len(it.sent)) == (1, 2)
    assert list(it.folder.glob("incidents/*/*/setup.txt"))


def increase(values):
    """As Prometheus counts it."""
    return sum(new - old if new >= old else new for old, new in pairwise(values))


@pytest.mark.parametrize("mishap", ["a kill", "a power cut", "a kill on a full disk"])
async def test_nothing_is_counted_twice(whole, monkeypatch, mishap):
    workers = [Served() for _ in range(40)]
    it, scraped = await watched(whole, *workers), []
    before = sum(each.ended for each in workers)

    async def scrape(polls):
        scraped.extend([(await it.poll()).sum("requests_finished_total") for _ in range(polls)])

    scraped.append(it.rig.output().sum("requests_finished_total"))
    with monkeypatch.context() as patch:
        if "full" in mishap:
            full_disk(patch)
        await scrape(4)
        await it.kill()
    if "power" in mishap:
        monkeypatch.setattr("exporter.storage.restart.boot", lambda: "another")
    await it.run(10)
    it.start()
    await scrape(2)
    truth, polls_lost = sum(each.ended for each in workers), 3 * ("full" in mishap)
    assert increase(scraped) == truth - before - 80 * polls_lost
    assert await counted(it) == truth - (80 * 7 if polls_lost else 0)


async def test_an_open_incident_outlasts_a_new_host_name(whole, monkeypatch):
    it = await watched(whole, worker := Served())
    await worker.die()
    await it.run(60)
    await it.stop()
    monkeypatch.setattr(socket, "gethostname", lambda: "renamed")
    await it.start().run(60)
    await worker.open()
    await it.run(60)
    (record,) = it.records
    assert record.incident.unavailable_seconds == closed_for(await it.history()) == 120
    assert (record.incident.cause.host, it.kinds) == ("renamed", ["failure", "success"])


async def test_an_incident_is_kept_when_its_worker_is_left_out(whole):
    it = await watched(whole, dead := Served(), Served())
    await dead.die()
    await it.run(60)
    await it.stop()
    await it.start(it.flags[1]).run(60)
    (record,) = it.records
    assert (record.incident.end - record.incident.start, record.incident.ongoing) == (55, False)
    assert it.kinds == ["failure", "warning"]
    assert "is no longer watched" in it.sent[1].body
    assert [span.kind for span in (await it.history()).spans] == ["outage"]


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("away", [10, 3000])
@pytest.mark.parametrize("fault", ["death", "hang"])
async def test_a_worker_that_recovers_unseen_is_one_incident_which_says_so(
    whole, fault, away, local
):
    it = await watched(whole, worker := Served(), local=local)
    worker.hung = True
    await (worker.die() if fault == "death" else asyncio.sleep(0))
    await it.run(100)
    seen_until = it.time
    await it.stop()
    await worker.die()
    if local:
        worker.launch(it.time)
    await worker.open()
    await it.run(away)
    await it.start().run(400)
    (record,) = it.records
    assert (record.incident.end, record.incident.unseen) == (seen_until, away + 5)
    assert it.kinds == ["failure", "success"]
    assert sum(bool(capture.folder) for capture in record.captures) == 1  # none of the new process
    for text in (it.sent[1].body, summary(record)):
        assert "the exporter was away for " in text
    assert closed_for(await it.history()) == record.incident.unavailable_seconds


@pytest.mark.parametrize("missed", [2, 4])
@pytest.mark.parametrize("others", [0, 1])
async def test_a_late_answer_makes_no_dip_and_no_peak(whole, others, missed):
    it = await watched(whole, worker := Served(), *(Served() for _ in range(others)))
    worker.stub.routes["/metrics"], it.rig.patience = HANG, 0.2
    for _ in range(missed):
        await it.poll()
        assert set((await it.history()).series["requests"][1:]) == {0.4 * (1 + others)}
    worker.stub.routes["/metrics"], it.rig.patience = worker.routes["/metrics"], 10
    await it.rig.settle(worker.stub.release)
    await it.run(120)
    for start in (EPOCH, EPOCH - DAY / 4):  # by polls, and by minutes
        rates = set((await it.history(start)).series["requests"]) - {None}
        assert {round(rate, 3) for rate in rates} == {0.4 * (1 + others)}


@pytest.mark.parametrize("remembered", [True, False])
async def test_rates_are_right_at_once_after_a_restart(whole, remembered):
    it = await watched(whole, Served())
    await it.stop()
    if not remembered:
        (it.folder / NAME).unlink()
    await it.run(120)
    await it.start().run(10)
    history = await it.history()
    assert history.latest["requests"] == pytest.approx(0.4, 1e-3)
    assert set(history.series["requests"]) - {None} == {0.4}
    assert it.status.models[0].decode_per_second == 20


async def test_a_death_while_the_exporter_is_away_lasted_at_least_as_long_as_it_was_seen(whole):
    it = await watched(whole, worker := Served())
    await it.kill()
    await worker.die()
    await it.run(25)
    await it.start().run(20)
    await worker.open()
    await it.run(30)
    assert "at least 20 s: the exporter was away for 30 s when it began" in it.sent[1].body
    assert "served for at least 20 s" in it.sent[1].body


async def test_short_restarts_do_not_lower_the_reports_means(whole):
    it = await watched(whole, Served())
    for _ in range(4):
        await it.kill()
        await it.run(5)
        await it.start().run(20)
    requests = report_of([await it.history()], thresholds.load()).account.figures.flows["requests"]
    assert requests.mean == pytest.approx(0.4, 0.001)


async def test_the_steps_are_found_again_if_their_table_is_damaged(whole):
    it = await watched(whole, worker := Served())
    await it.run(400)
    await it.stop()
    with closing(sqlite3.connect(it.folder / NAME)) as sql:
        ((page,),) = sql.execute("SELECT rootpage FROM sqlite_master WHERE name = 'steps'")
    with (it.folder / NAME).open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(b"\xff")
    await it.start().run(120)
    assert await counted(it) == worker.ended


async def test_an_incident_that_a_wrong_clock_dated_is_not_the_last_for_a_year(whole):
    it = await watched(whole, worker := Served())
    for step in (YEAR, -YEAR):
        it.offset += step
        await outage(it, worker, 30)
        await it.run(400)
    assert [record.incident.start < it.time for record in it.records] == [True, False]
