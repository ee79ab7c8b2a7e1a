"""Made-up workers and their processes, for tests of states."""

from exporter import model
from exporter.model import Io, Scheduler, Tree
from tests.support.pages import Server, loads
from tests.support.programs import free_port

LEAD = Server.rank()
TREE = Tree(frozenset(), (Scheduler(9, "TP0", 0, False),), 2**30, 0, Io(0, 0, 0), 0)


def server(pid, port=None, tree=TREE, **fields):
    return model.Server(
        pid, 0, (pid, 1), False, "127.0.0.1", port or free_port(), tree=tree, **fields
    )


class Worker:
    """A worker past its warm-up, whose loop beats at each poll unless it is frozen."""

    def __init__(self, role, version="1.0.1"):
        self.page, self.beats = Server(role, version), version == "1.0.1"
        self.page.add("num_requests_total", 5)
        self.page.tokens("decode" if role == "decode" else "prefill_compute", 5)
        self.mode, self.queues = "null" if role == "unified" else role, {}
        self.routes = {"/metrics": self._metrics, "/v1/loads": self._loads}
        self.frozen_for = 0

    def _metrics(self, _):
        if self.beats and not self.frozen_for:
            self.page.add("scheduler_iterations_total", **LEAD)
        return self.page()

    def _loads(self, _):
        return loads(self.mode, self.frozen_for if self.beats else None, **self.queues)

    def probe(self, tokens=1):
        self.page.add("http_requests_total", endpoint="/health")
        self.page.tokens("prefill_compute", tokens)


async def states(watching, worker, seconds, each_poll=lambda elapsed: None):
    seen = {}
    for elapsed in range(5, seconds + 1, 5):
        each_poll(elapsed)
        await watching.poll()
        seen[elapsed] = watching.worker(worker.stub.address).state
    return seen


def first(seen, state):
    return next((elapsed for elapsed, each in seen.items() if each == state), None)


def call(worker, path, answered=True):
    worker.page.add("http_requests_total", endpoint=path)
    worker.page.add("http_responses_total", answered * 1, endpoint=path, status_code=200)
