"""A receiver's budget favours new faults, and merges what has to wait."""

import json

from exporter.incidents import courier
from exporter.incidents.messages import Message, merged
from exporter.incidents.outbox import BURST, OLDEST, PAUSE, REFILL, Outbox
from exporter.storage.store import Store
from tests.support.rig import configure


class Receiver:
    """Its clock jumps over every wait, once `flush` lets the outbox run."""

    def __init__(self, takes=True, answers_after=0):
        self.now, self.got, self._takes, self._after = 1000.0, [], takes, answers_after
        store = Store(None, configure(), float)
        self.outbox = Outbox(store, ["url"], self._deliver, lambda: self.now, self._sleep)

    @property
    def counts(self):
        return {labels[1]: count for (_, labels), count in self.outbox.points().items()}

    async def post(self, *messages):
        for message in messages:
            self.outbox.post(message)
        await self.outbox._receivers[0].task

    async def _deliver(self, _, message):
        self.got.append((self.now - 1000, message))
        self.now += self._after
        return self._takes

    async def _sleep(self, seconds):
        self.now += seconds


async def test_a_receiver_gets_a_burst_and_then_the_rest_as_one():
    it = Receiver()
    for number in range(BURST):
        await it.post(Message(number, "success", f"news {number}", ""))
    await it.post(*(Message(number, "success", f"news {number}.", "") for number in range(200)))
    assert [at for at, _ in it.got] == [0] * BURST + [REFILL]
    last = it.got[-1][1]
    assert all(f"news {number}." in last.title + last.body for number in range(200))
    assert it.counts == {"sent": BURST + 200, "failed": 0, "dropped": 0}


async def test_a_new_fault_does_not_wait_for_the_budget():
    it = Receiver()
    for number in range(30):
        await it.post(Message(number, "failure", "a death", "", urgent=True))
    await it.post(Message(30, "success", "its end", ""))
    times = [at for at, _ in it.got]
    assert times[BURST:30] == [PAUSE * n for n in range(1, 31 - BURST)]
    assert times[30] - times[29] <= REFILL


def test_a_merged_message_leads_with_what_still_stands_and_drops_old_advice():
    waited = [
        Message(1, "failure", "A hung", "Restart A.", "a"),
        Message(2, "failure", "B went down", "Start B.", "b"),
        Message(3, "success", "recovered after A hung", "It lasted 2 min.", "a"),
    ]
    one = merged(waited)
    assert (one.kind, one.title) == ("failure", "B went down (and 2 more)")
    assert ("Restart A" in one.body, "A hung" in one.body, "2 min" in one.body) == (0, 1, 1)


async def test_a_receiver_that_stays_away_is_given_up():
    it = Receiver(takes=False)
    await it.post(Message(0, "failure", "", ""))
    assert it.counts["dropped"] == 1
    assert OLDEST / 300 < it.counts["failed"] < OLDEST / 300 + 12


async def test_a_receiver_that_never_answers_gets_a_message_three_times():
    it = Receiver(takes=False, answers_after=20)
    await it.post(Message(0, "failure", "", ""))
    assert it.counts == {"sent": 0, "failed": 3, "dropped": 1}


async def test_a_message_that_is_too_long_for_its_service_is_split(stub):
    """Mattermost takes 4,000 characters, as Discord takes 2,000, and can have any address."""
    pieces = []

    async def take(request):
        pieces.append(text := json.loads(await request.text())["text"])
        return 400 if len(text) > 4000 else 200

    served = await stub({"/hooks/abc": take})
    lines = [f"worker-{number}." for number in range(1000)]
    message = Message(0, "failure", "t", "\n".join(lines))
    assert await courier.deliver(f"mmost://{served.address}/abc", message)
    assert set(lines) <= set("\n".join(pieces).split())
