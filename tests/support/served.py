"""A unified worker that a test can load, hang, drain, kill and launch again."""

from dataclasses import replace
from itertools import count

from tests.support.workers import Worker, server

_PIDS = count(2**22 + 1)


class Served:
    """It ends `load` requests in each `tick`, and `ended` is the truth of how many."""

    def __init__(self, load=2):
        self.load, self.ended, self.slots = load, 0, 16
        self.routes = {
            "/metrics": self._metrics,
            "/v1/loads": lambda request: self._run.routes["/v1/loads"](request),
            "/ready": lambda _: 503 if self.draining else 200,
            "/server_info": self._info,
        }
        self.is_up, self._process = True, None
        self._begin()

    @property
    def name(self):
        return self.stub.address

    @property
    def serves(self):
        return self.is_up and not self.hung

    def tick(self):
        self._run.frozen_for = self._run.frozen_for + 5 if self.hung else 0
        if self.serves and self.load:
            self.ended += self.load
            self._run.page.add("num_requests_total", self.load)
            self._run.page.add("generation_tokens_total", 50 * self.load)
            self._run.page.tokens("decode", 50 * self.load)
            self._run.page.observe("time_to_first_token_seconds", 0.3, times=self.load)

    async def die(self):
        await self.stub.stop()
        self.is_up, self._process = False, None

    def launch(self, time, slots=None):
        """Its process can be seen from now on, and its port opens with `open`."""
        self.slots = slots or self.slots
        self._process = replace(
            server(next(_PIDS), self.stub.port), started=time, recipe=self.slots
        )

    async def open(self, slots=None):
        self.slots = slots or self.slots
        self._begin()
        self.ended += 5  # a made-up Worker has ended these before it is first read
        await self.stub.start()
        self.is_up = True

    def _begin(self):
        self._run, self.hung, self.draining = Worker("unified"), False, False
        self._run.page.add("generation_tokens_total", 5)

    def _info(self, _):
        """It needs the scheduler, as in SGLang."""
        return 504 if self.hung else {"version": "1.0.1", "max_running_requests": self.slots}

    def _metrics(self, request):
        self._run.page.add("http_requests_total", endpoint="/metrics")
        return self._run.routes["/metrics"](request)


async def watched(whole, *workers, local=False, flags=()):
    """A Whole on these workers, a minute after its start. With `local`, it sees their processes."""
    it = await whole(*workers, flags=flags)

    def before_poll():
        for worker in workers:
            worker.tick()
        it.host = replace(it.host, servers=tuple(w._process for w in workers if w._process))

    for worker in workers if local else ():
        worker.launch(it.time - 3600)
    it.before_poll = before_poll
    await it.run(55)
    return it


def closed_for(history):
    return sum(span.end - span.start for span in history.spans if span.kind == "unavailable")
