"""A made-up worker whose front end counts its calls as SGLang's does, and a router before it."""

from tests.support.workers import Worker

CHAT = "/v1/chat/completions"


class Front(Worker):
    def __init__(self, role="unified", queue_limit=None):
        super().__init__(role)
        info = {"version": "1.0.1", "max_queued_requests": queue_limit}
        self.routes |= {"/server_info": info | {"disaggregation_mode": self.mode}, "/ready": 200}
        self.serve(1)

    def _count(self, family, count, **labels):
        self.page.add(family, count, endpoint=CHAT, method="POST", **labels)

    def arrive(self, count):
        self._count("http_requests_total", count)
        self._count("http_requests_active", count)

    def answer(self, count, status=200):
        """Without a status, the calls end by an exception."""
        self._count("http_requests_active", -count)
        if status:
            self._count("http_responses_total", count, status_code=status)

    def first_tokens(self, count, streaming="true"):
        self.page.observe("time_to_first_token_seconds", 0.1, times=count, is_streaming=streaming)

    def tokens(self, count, delivered=True):
        self.page.tokens("decode", count)
        self.page.observe("inter_token_latency_seconds", 0.02, times=count * delivered)

    def finish(self, count, well=True, streaming="true"):
        labels = {"is_streaming": streaming}
        self.page.add("num_requests_total", count, **labels)
        self.page.observe("e2e_request_latency_seconds", 1.5, times=count, **labels)
        self.page.observe(
            "request_time_per_output_token_seconds", 0.02, times=count * well, **labels
        )

    def serve(self, count, sequences=1, streaming="true"):
        self.arrive(count)
        self.first_tokens(count * sequences, streaming)
        self.tokens(50 * count * sequences)
        self.finish(count * sequences, streaming=streaming)
        self.answer(count)

    def turn_down(self, count, status):
        self.arrive(count)
        self.answer(count, status)

    def cancel(self, count, early=False):
        self.arrive(count)
        self.first_tokens(count * (not early))
        self.page.add("num_aborted_requests_total", count)
        self.finish(count * (not early), well=False)
        self.answer(count, 400 if early else 200)

    def break_transfer(self, count):
        self.arrive(count)
        self.page.add("num_transfer_failed_reqs_total", count, **self.page.rank())
        self.finish(count, well=False)
        self.answer(count)


class FrontRouter:
    """As sglang-router 0.3.2, which does not say of which path an answer is."""

    def __init__(self, *workers):
        self.workers, self.counts = workers, {}
        self.routes = {"/workers": self._workers, "/readiness": 200, "/metrics": self._metrics}
        self.call(1)

    def _add(self, name, count):
        self.counts[name] = self.counts.get(name, 0) + count

    def call(self, count, status=200, retried=0):
        """`retried`: how many 500s of the workers it has hidden."""
        for family in ("smg_http_requests_total", "smg_http_request_duration_seconds_count"):
            self._add(f'{family}{{method="POST",path="{CHAT}"}}', count)
        self._add(f'smg_http_request_duration_seconds_sum{{method="POST",path="{CHAT}"}}', count)
        for part in ("count", "sum"):
            self._add(f"smg_router_request_duration_seconds_{part}", count * (status == 200))
        self._add("smg_router_requests_total", count * (status != 429))
        self.probe(count, status)
        for code in (200, 400, 500):
            met = f'smg_router_upstream_responses_total{{status_code="{code}",error_code=""}}'
            self._add(met, count * (status == code) + retried * (code == 500))
        errors = 'smg_router_request_errors_total{error_type="validation_error"}'
        self._add(errors, count * (status == 400))

    def swallow(self, count):
        self._add(f'smg_http_requests_total{{method="POST",path="{CHAT}"}}', count)

    def probe(self, count, status):
        self._add(f'smg_http_responses_total{{status_code="{status}",error_code=""}}', count)

    def _workers(self, _):
        kinds = {"null": "regular"}
        listed = [
            {"url": f"http://{w.stub.address}", "worker_type": kinds.get(w.mode, w.mode)}
            for w in self.workers
        ]
        return {"workers": [each | {"is_healthy": True, "model_id": "m"} for each in listed]}

    def _metrics(self, _):
        return "".join(f"{name} {count}\n" for name, count in self.counts.items())

    @property
    def flags(self):
        return f"--router={self.stub.address}", f"--router-metrics={self.stub.address}"


def outcomes(watching):
    counts = watching.output().by("outcome", "request_outcomes_total")
    return {outcome: count for outcome, count in counts.items() if count}
