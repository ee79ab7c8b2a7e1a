"""A batching server, simulated step by step, that shows what SGLang would."""

from collections import deque
from random import Random

from tests.support.pages import Server, loads


class _Group:
    def __init__(self):
        self.now, self.waiting, self.running = 0.0, deque(), []
        self.moments, self.prefill = [0.0] * 6, [0, 0, 0.0]


class Engine:
    """Lengths vary by half each way, and step times by 5%. Prefill comes first, as in SGLang."""

    def __init__(self, role="unified", prompt=400, output=100, cached=0.0, **more):
        self.role, self.prompt, self.output, self.cached = role, prompt, output, cached
        self.slots, self.pool = more.get("slots", 32), more.get("pool", 10**6)
        self.step, self.gain = (
            more.get("step", lambda batch: 0.02 + 0.001 * batch),
            more.get("gain", 1),
        )
        self.groups = [_Group() for _ in range(more.get("groups", 1))]
        self.rng, self.now, self.ended = Random(1), 0.0, 0
        self.page = Server(role, ranks=[{"dp": n} for n in range(len(self.groups))])
        self.page.add("num_requests_total", 100)
        self.routes = {"/v1/loads": self._loads, "/server_info": self._info}

    def saturation(self):
        self.run(200, 30)
        before = self.ended
        for _ in range(30):
            self.run(200, 10)
            for group in self.groups:
                group.waiting = deque(list(group.waiting)[:500])
        return (self.ended - before) / 300

    def run(self, rate, seconds):
        at, self.now = self.now, self.now + seconds
        while (at := at + self.rng.expovariate(rate)) < self.now:
            prompt, output = (
                round(n * self.rng.uniform(0.5, 1.5)) for n in (self.prompt, self.output)
            )
            request = {"at": at, "prompt": prompt, "output": output, "made": 1}
            request["left"] = round(prompt * (1 - self.cached)) * (self.role != "decode")
            self.rng.choice(self.groups).waiting.append(request)
        for number, group in enumerate(self.groups):
            self.page.add("scheduler_iterations_total", **Server.rank(dp=number))
            while group.now < self.now:
                self._step(group)

    def _step(self, group):
        jitter, tokens = self.rng.lognormvariate(0, 0.05), 0
        while group.waiting and group.waiting[0]["at"] <= group.now and tokens < 2048:
            if len(group.running) == self.slots:
                break
            request = group.waiting[0]
            part = min(request["left"], 2048 - tokens)
            request["left"], tokens = request["left"] - part, tokens + part
            if not request["left"]:
                group.running.append(group.waiting.popleft())
        if tokens:
            took = (0.02 + 0.0001 * tokens) * jitter
            group.prefill = [
                a + b for a, b in zip(group.prefill, (1, tokens, 1e6 * took), strict=True)
            ]
        elif batch := len(group.running):
            took = self.step(batch) * jitter
            us, made = 1e6 * took, batch * self.gain
            sums = zip(group.moments, (1, batch, us, batch**2, batch * us, made), strict=True)
            group.moments = [a + b for a, b in sums]
            for request in group.running:
                request["made"] += self.gain
        else:
            took = min(group.waiting[0]["at"], self.now) - group.now if group.waiting else 0.01
        group.now += max(took, 1e-6)
        for request in [
            r for r in group.running if r["made"] >= r["output"] or self.role == "prefill"
        ]:
            group.running.remove(request)
            self._end(request)

    def _end(self, request):
        self.ended += 1
        self.page.add("num_requests_total")
        self.page.add("prompt_tokens_total", request["prompt"])
        self.page.add("cached_tokens_total", round(request["prompt"] * self.cached))
        self.page.add("generation_tokens_total", 1 if self.role == "prefill" else request["output"])

    def _loads(self, _):
        entries = []
        for number, group in enumerate(self.groups):
            steps, tokens, busy = group.prefill
            answer = loads(
                "null" if self.role == "unified" else self.role,
                0,
                [number],
                len(group.running),
                len(group.waiting),
                num_used_tokens=sum(r["prompt"] + r["made"] for r in group.running),
                max_running_requests=self.slots,
                max_total_num_tokens=self.pool,
                decode_moments=group.moments,
                total_prefill_steps=steps,
                total_prefill_uncached_tokens=tokens,
                total_prefill_busy_us=busy,
            )
            entries += answer["loads"]
        return answer | {"loads": entries}

    def _info(self, _):
        mode = "null" if self.role == "unified" else self.role
        sizes = {"tp_size": 1, "dp_size": len(self.groups), "chunked_prefill_size": 2048}
        return {"disaggregation_mode": mode, "max_running_requests": self.slots, **sizes}
