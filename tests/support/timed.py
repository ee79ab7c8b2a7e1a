"""A batching server, simulated step by step, that also times its requests as SGLang does."""

from collections import deque
from random import Random
from statistics import fmean

from exporter.signals.bounds import TPOT
from tests.support.pages import Server, loads

CHAT = {"endpoint": "/v1/chat/completions"}


class Timed:
    """A unified worker. A test may change any of its attributes while it runs."""

    def __init__(self, seed=1, **changes):
        self.rate, self.prompt, self.output, self.cached, self.spread = 3.0, 600, 60, 0.7, 0.3
        self.slots, self.slowness, self.gain, self.largest_graph = 256, 1.0, 1.0, 256
        self.front_rate, self.retracts, self.fixed = 1000.0, 0.0, 0.02
        vars(self).update(changes)
        self.rng, self.now, self.clock, self.front_free = Random(seed), 0.0, 0.0, 0.0
        self.coming, self.waiting, self.running = deque(), deque(), []
        self.moments, self.prefill = [0.0] * 6, [0, 0, 0.0]
        self.page, self.sums, self.seen = Server(), {}, []  # the last is what its clients saw
        self.page.add("num_requests_total", 100)
        self.routes = {"/metrics": self._metrics, "/v1/loads": self._loads, "/ready": 200}
        self.routes["/server_info"] = {"version": "1.0.1", "tp_size": 1, "dp_size": 1}

    def run(self, seconds=5):
        at, self.now = self.now, self.now + seconds
        while self.rate and (at := at + self.rng.expovariate(self.rate)) < self.now:
            prompt, output = (
                max(round(n * self.rng.lognormvariate(0, self.spread)), 2)
                for n in (self.prompt, self.output)
            )
            self.front_free = max(self.front_free, at) + 1 / self.front_rate
            new = round(prompt * (1 - self.cached))
            request = {"at": at, "in": self.front_free, "prompt": prompt, "new": new, "made": 1}
            self.coming.append(request | {"output": output})
            self._add("http_requests_total", 1, **CHAT)
        while self.clock < self.now:
            while self.coming and self.coming[0]["in"] <= self.clock:
                self.waiting.append(self.coming.popleft())
            if self.waiting and len(self.running) < self.slots:
                self._prefill(self.waiting.popleft())
            elif self.running:
                self._decode()
            else:
                self.clock = min(self.coming[0]["in"], self.now) if self.coming else self.now
        self._add("scheduler_iterations_total", 1)

    def _took(self, seconds):
        took = seconds * self.slowness * self.rng.lognormvariate(0, 0.05)
        self.clock += took
        return took

    def _prefill(self, request):
        self._observe("queue_time_seconds", self.clock - request["in"])
        took = self._took(self.fixed + 0.0002 * request["new"])
        self._observe("per_stage_req_latency_seconds", took, stage="prefill_forward")
        sums = zip(self.prefill, (1, request["new"], 1e6 * took), strict=True)
        self.prefill = [a + b for a, b in sums]
        self._observe("time_to_first_token_seconds", self.clock - request["at"])
        self.running.append(request | {"first": self.clock})
        if self.rng.random() < self.retracts:  # it waits for room, and is then computed again
            self._add("num_retracted_requests_total", 1)
            self.running[-1]["stalls"] = 3.0

    def _decode(self):
        batch, held = len(self.running), sum(r["prompt"] + r["made"] for r in self.running)
        graphed = batch <= self.largest_graph
        took = self._took((self.fixed + 0.0005 * batch + 1e-7 * held) * (1 if graphed else 3))
        self._add(
            "cuda_graph_passes_total", 1, mode="decode_" + ("cuda_graph" if graphed else "none")
        )
        new = (1, batch, 1e6 * took, batch**2, 1e6 * took * batch, batch * self.gain)
        self.moments = [a + b for a, b in zip(self.moments, new, strict=True)]
        for request in self.running:
            request["made"] += self.gain
        for request in [r for r in self.running if r["made"] >= r["output"]]:
            self.running.remove(request)
            self._end(request)

    def _end(self, request):
        later = self.clock - request["first"] + request.get("stalls", 0.0)
        tpot = later / (request["output"] - 1)
        self.seen.append((self.clock, request["first"] - request["at"], tpot))
        self._observe("request_time_per_output_token_seconds", tpot)
        self._add("http_responses_total", 1, status_code=200, **CHAT)
        self._add("num_requests_total", 1)
        self._add("prompt_tokens_total", request["prompt"])
        self._add("cached_tokens_total", request["prompt"] - request["new"])
        self._add("generation_tokens_total", request["output"])

    def _add(self, name, value, **labels):
        key = name, tuple(labels.items())
        self.sums[key] = self.sums.get(key, 0) + value

    def _observe(self, name, value, **labels):
        self.sums.setdefault((name, tuple(labels.items()), "samples"), []).append(value)

    def _metrics(self, _):
        for (name, labels, *samples), value in self.sums.items():
            if samples:
                bounds = TPOT[::8] if "output_token" in name else (0.1, 1, 5, 10, 100)
                self.page.observe(name, fmean(value), bounds, len(value), **dict(labels))
            else:
                self.page.add(name, value, **dict(labels))
        self.sums = {}
        calls = len(self.coming) + len(self.waiting) + len(self.running)
        self.page.set("http_requests_active", calls, **CHAT)
        return self.page()

    def _loads(self, _):
        steps, tokens, busy = self.prefill
        return loads(
            "null",
            0,
            running=len(self.running),
            waiting=len(self.waiting),
            num_used_tokens=sum(r["prompt"] + r["made"] for r in self.running),
            max_running_requests=self.slots,
            max_total_num_tokens=10**6,
            decode_moments=self.moments,
            total_prefill_steps=steps,
            total_prefill_uncached_tokens=tokens,
            total_prefill_busy_us=busy,
        )


async def run(watching, seconds, *workers, every=5):
    """Gives the status after each poll."""
    statuses = []
    for _ in range(seconds // every):
        for worker in workers:
            worker.run(every)
        if hasattr(watching, "monitor"):
            watching.now += every
            await watching.monitor.poll(watching.patience)
        else:
            await watching.poll()
        statuses.append(watching.status)
    return statuses
