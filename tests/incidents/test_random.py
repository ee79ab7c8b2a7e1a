"""Seeded lives of one deployment. The history, the incidents, the messages and the report must all
agree with what was done to it."""

import os
from dataclasses import dataclass
from random import Random

import pytest

from exporter.config import thresholds
from exporter.report.history import report_of
from tests.support.served import Served, closed_for, watched
from tests.support.whole import EPOCH

SEEDS = int(os.environ.get("SEEDS", "8"))
FAULTS = ("death", "hang", "hang and kill", "drain", "new settings")
CALM = 400  # between two faults, so that each is an incident of its own


@dataclass
class Truth:
    fault: str
    worker: str
    seconds: int
    closes: bool
    unseen: int = 0  # its last seconds, in which the exporter was away

    @property
    def is_planned(self):
        return self.fault in ("drain", "new settings")


async def with_mishaps(it, rng, seconds):
    """Lets that much time pass. The exporter is running again for its last poll."""
    before = 5 * rng.randrange(1, seconds // 5 - 1)
    await it.run(before)
    seconds -= before
    if (mishap := rng.choice(("none", "kill", "stop", "clock", "both"))) in ("clock", "both"):
        it.offset += rng.choice((-45, -10, 7, 60, 200))
    if mishap in ("kill", "stop", "both"):
        await (it.stop() if mishap == "stop" else it.kill())
        await it.run(away := 5 * rng.randrange(seconds // 5))
        seconds -= away
        it.start()
    await it.run(seconds)


async def one_fault(it, rng, worker, alone):
    fault, first = rng.choice(FAULTS), 5 * rng.randrange(20, 30)
    truth = Truth(fault, worker.name, first, alone)
    if fault == "drain":
        worker.draining = True
        await it.run(5)
    worker.hung = "hang" in fault
    if not worker.hung:
        await worker.die()
    if fault == "new settings":
        await it.run(10)
        worker.launch(it.time, worker.slots + 1)
    await it.run(70 - 10 * (fault == "new settings"))
    await with_mishaps(it, rng, first - 70)
    if fault not in ("hang", "new settings"):
        await worker.die()
        worker.launch(it.time + 5)
        await with_mishaps(it, rng, start := 5 * rng.randrange(4, 12))
        truth.seconds += start
    if rng.random() < 0.25:
        await it.kill()
        await it.run(unseen := 5 * rng.randrange(1, 40))
        truth.unseen = unseen + 5
        it.start()
    worker.hung = False
    await (worker.open() if fault != "hang" else it.run(0))
    return truth


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_all_accounts_agree_with_what_happened(whole, seed):
    rng = Random(seed)
    workers = [Served() for _ in range(1 + seed % 2)]
    it, truths = await watched(whole, *workers, local=True), []
    for _ in range(4):
        truths.append(await one_fault(it, rng, rng.choice(workers), len(workers) == 1))
        await it.run(50)
        await with_mishaps(it, rng, CALM)
    history = await it.history(EPOCH - 3600, it.time + 3600)
    account = report_of([history], thresholds.load()).account
    real = [truth for truth in truths if not truth.is_planned]

    def seen(truth):
        """From its first poll to the first after it, or to its last if we were then away."""
        return truth.seconds - 5 * bool(truth.unseen)

    assert account.figures.flows["requests"].total == sum(worker.ended for worker in workers)
    closed = sum(seen(truth) for truth in truths if truth.closes)
    # A hang is dated by the scheduler's last sign of life, which is a poll earlier.
    assert closed_for(history) == pytest.approx(closed, abs=5 * len(real))
    assert account.figures.unavailable_seconds == closed_for(history)
    incidents = [record.incident for record in reversed(it.records)]
    for told in (incidents, account.stories):
        assert len(told) == len(real)
        for incident, truth in zip(told, real, strict=True):
            verb = "went down" if truth.fault == "death" else "hung"
            assert incident.title == f"worker {truth.worker} {verb}"
            assert incident.end - incident.start == pytest.approx(seen(truth), abs=5)
            assert incident.unavailable_seconds == pytest.approx(seen(truth) * truth.closes, abs=5)
            assert (incident.ongoing, incident.unseen) == (False, truth.unseen)
    assert it.kinds == ["failure", "success"] * len(real)
    for message, incident in zip(it.sent[1::2], incidents, strict=True):
        assert incident.title in message.title
        assert f"It lasted {incident.lasted}." in message.body
    restarts = sum(truth.fault != "hang" for truth in truths)
    assert (
        account.figures.numbers["restarts"]
        == it.rig.output().sum("worker_restarts_total")
        == restarts
    )
    plans = [span for span in history.spans if span.kind == "planned_restart"]
    assert [span.subject for span in plans] == [t.worker for t in truths if t.is_planned]
