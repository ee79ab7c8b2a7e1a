"""What the sampler remembers of workers that are not being read."""

from dataclasses import replace

from exporter.storage.sampler import REMEMBERED, SPARE, Sampler
from tests.support.workers import Worker


def renamed(snapshot, name):
    def labels(group):
        return tuple((k, name if k == "worker" else v) for k, v in group.labels)

    workers = [replace(worker, worker=name) for worker in snapshot.status.workers]
    groups = [type(group)(labels(group), group.points) for group in snapshot.groups]
    return replace(snapshot, groups=groups, status=replace(snapshot.status, workers=workers))


def generated(poll):
    models = (sample for subject, sample in poll.samples.items() if subject.kind == "model")
    return sum(each.sums.get("generated", 0) + each.late.get("generated", 0) for each in models)


async def busy(watch):
    worker = Worker("unified")
    watching = await watch(worker.page, routes=worker.routes)
    for _ in range(3):
        worker.page.tokens("decode", 1000 * watching.now)
        await watching.poll()
    return watching.monitor.snapshot()


async def test_a_worker_that_returns_is_not_counted_again_but_few_are_remembered(watch):
    snapshot, sampler = await busy(watch), Sampler((), 15)
    assert generated(sampler.take(snapshot, 1))
    for n in range(SPARE):
        sampler.take(renamed(snapshot, f"w{n}"), 2 + n)
    assert generated(sampler.take(renamed(snapshot, f"w{SPARE - 100}"), 300)) == 0
    assert generated(sampler.take(snapshot, 301))  # the monitor has forgotten it too


async def test_a_long_outage_beside_departures_counts_nothing_again(watch):
    snapshot, sampler = await busy(watch), Sampler((), 15)
    sampler.take(snapshot, 1)
    for n in range(10):
        sampler.take(renamed(snapshot, f"w{n}"), 2 + n)
    down = [replace(worker, problem="refused") for worker in snapshot.status.workers]
    for now in (20, 20 + REMEMBERED):
        sampler.take(replace(snapshot, status=replace(snapshot.status, workers=down)), now)
    assert generated(sampler.take(snapshot, 30 + REMEMBERED)) == 0
