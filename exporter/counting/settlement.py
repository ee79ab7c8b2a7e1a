"""Token totals that move with SGLang's live counts, and end equal to its finished ones.

A total is the finished count plus a lead, which is the tokens of the requests in flight. The lead
grows with the live count and shrinks as requests end. A total cannot fall, so the lead errs low:
whatever the live count may have added in error is taken off it.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

from exporter.counting.audit import Audit
from exporter.model import Role
from exporter.signals import traffic
from exporter.signals.declare import DECODE, PREFILL, Key

FIGURES: dict[Key, str] = {
    (traffic.PREFILL_TOKENS, ("computed",)): "computed",
    (traffic.PREFILL_TOKENS, ("cached",)): "cached",
    (traffic.GENERATED_TOKENS, ()): "generated",
}
# A total that is still ahead at rest waits for the finished count, but by no more than this many
# tokens. A longer wait would show as a throughput of 0.
MOST_OWED = 1000
# A retracted request is computed again some time later, when it gets its turn.
REWORK_SECONDS = 60.0


@dataclass(frozen=True)
class TokenGrowth:
    """What a poll shows of one worker."""

    now: float
    role: Role
    grown: Mapping[str, float]  # each of signals.counts.COUNTS that the page has
    at_rest: bool
    held_tokens: float | None  # in the KV pool
    held_requests: float
    whole: bool  # the live counts cover every DP group
    decodes_all: bool  # and no token is decoded inside a prefill step
    rounding: float  # the most that a prompt's last page adds to the live count
    step_tokens: float  # what a speculative step can add to a request; 0 without speculation

    def count(self, name: str) -> float:
        return self.grown.get(name, 0.0)


@dataclass
class TokenTotal:
    value: float = 0.0
    finished: float = 0.0
    lead: float = 0.0
    other_lead: float = 0.0  # by a second reckoning, which each kind of figure explains

    def settle(self, finished: float) -> None:
        self.finished += finished
        self.value = max(self.value, self.finished + self.lead)

    def follow(self, live: float) -> None:
        """While the page has no finished count."""
        self.lead = self.other_lead = self.lead + live
        self.settle(0)

    def clear(self, most_owed: float) -> None:
        self.finished = max(self.finished, self.value - most_owed)
        self.lead = self.other_lead = 0.0


class Settlement:
    def __init__(self) -> None:
        self.audits: dict[str, Audit] = {}
        self.totals: dict[str, TokenTotal] = defaultdict(TokenTotal)
        self._gave_up = 0.0
        self._retracted_at = -inf

    def total(self, figure: str) -> float:
        return self.totals[figure].value

    def restarted(self) -> None:
        """The requests in flight will never end."""
        self.audits = {}
        for total in self.totals.values():
            total.clear(0)

    def add(self, poll: TokenGrowth) -> None:
        # A request can be given up just before one poll, and end just after it.
        earlier, self._gave_up = self._gave_up, poll.count("given_up")
        troubled = bool(earlier or self._gave_up or poll.count("retracted"))
        if poll.count("retracted"):
            self._retracted_at = poll.now
        if poll.role in DECODE:
            self._generated(poll, troubled)
        if poll.role in PREFILL:
            self._prompt("computed", poll, troubled)
            self._prompt("cached", poll, troubled)

    def _generated(self, poll: TokenGrowth, troubled: bool) -> None:
        """The front end's samples give the surer lead, but an unstreamed request has few."""
        total, finished = self.totals["generated"], poll.count("generated")
        first, later = poll.count("first_tokens"), poll.count("later_tokens")
        live = first + poll.count("decoded")
        if "generated" not in poll.grown:
            total.follow(live)
            return
        # An embedding has a first sample and no token. Overlap scheduling counts a request for one
        # step after its end, and speculative decoding also counts drafts past the end.
        ended = poll.count("finished")
        excess = ended * (1 + 2 * poll.step_tokens)
        total.other_lead = max(0.0, total.other_lead + first + later - finished - ended)
        total.lead = total.other_lead if later else max(0.0, total.lead + live - finished - excess)
        total.settle(finished)
        if poll.at_rest:
            total.clear(MOST_OWED)
        held = poll.held_tokens if "decoded" in poll.grown else None
        self._audit("generated", poll, live, finished, excess, held, troubled, poll.decodes_all)

    def _prompt(self, figure: str, poll: TokenGrowth, troubled: bool) -> None:
        total, finished = self.totals[figure], poll.count(figure)
        exact = poll.grown.get(f"effective_{figure}")
        live = poll.grown.get(f"batch_{figure}") if exact is None else exact
        if "prompt" not in poll.grown:
            total.follow(live or 0.0)
            return
        if live is None or (exact is None and poll.now - self._retracted_at < REWORK_SECONDS):
            self.audits.pop(figure, None)
            total.lead = total.other_lead = max(0.0, total.lead - max(finished, 0.0))
            total.settle(finished)
            return
        # The finished count includes the prompt of a request that was given up before its turn.
        if troubled and poll.whole:
            finished = min(finished, total.other_lead + live)
        # A health probe computes one token, and is never counted as finished.
        excess = poll.count("started") * poll.rounding + poll.count("probes")
        excess = excess if figure == "computed" else 0.0
        total.other_lead = max(0.0, total.other_lead + live - finished)
        total.lead = max(0.0, total.lead + live - finished - excess)
        total.settle(finished)
        if poll.at_rest:
            total.clear(MOST_OWED)
        held = poll.held_tokens
        if held and figure == "cached":  # the pool holds a shared prefix once
            held *= max(poll.held_requests, 1)
        self._audit(figure, poll, live, finished, excess, held, troubled, poll.whole)

    def _audit(
        self,
        figure: str,
        poll: TokenGrowth,
        live: float,
        finished: float,
        excess: float,
        held: float | None,
        troubled: bool,
        complete: bool,
    ) -> None:
        if held is None:
            self.audits.pop(figure, None)
            return
        held += live  # the gauges can be a poll older than the counts
        excused = excess + held * troubled
        self.audits.setdefault(figure, Audit()).add(
            live, finished, excused, held, complete, poll.now
        )
