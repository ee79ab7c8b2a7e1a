"""Whether the clients of one entrance lose enough requests to matter, and where."""

from collections import Counter, deque
from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from exporter.signals.findings import LOSS_FINDINGS
from exporter.signals.outcomes import LossPlace, Outcome
from exporter.snapshot import Finding
from exporter.words import duration, plural

WINDOW = 60.0
REAL_SHARE, FEW = 0.05, 3
OVER_AFTER = 30.0  # seconds without a loss
# With nothing delivered, this many losses mean no service once they have gone on for these seconds.
TOTAL = ((5, 15.0), (FEW, 45.0))
THIN = 300.0  # seconds between two losses that still make a streak, if nothing is delivered
Subject = tuple[str, str, str]


class LossCause(NamedTuple):
    outcome: Outcome
    place: LossPlace
    subject: Subject  # the worker or the router at fault


class Losing(NamedTuple):
    total: bool  # nothing reaches any client
    finding: Finding
    lasted: float

    @property
    def sentence(self) -> str:
        return f"{self.finding.evidence} ({self.finding.who})"


class _Tally(NamedTuple):
    at: float
    ended: float
    lost: Mapping[LossCause, float]


class Losses:
    def __init__(self) -> None:
        self._past: deque[_Tally] = deque()
        self._streak: list[_Tally] = []  # its first and its last, with all their losses
        self._named: LossCause | None = None

    def judge(
        self,
        ended: float,
        lost: Mapping[LossCause, float],
        delivered: bool,
        working: bool,
        now: float,
    ) -> Losing | None:
        """`lost` leaves out what a worker's or a router's state explains. While some worker is
        `working`, a refusal only means that it is full."""
        past = self._past
        past.append(_Tally(now, ended, lost))
        while past[0].at <= now - WINDOW:
            past.popleft()
        grave = {c: n for c, n in lost.items() if c.outcome is Outcome.FAILED or not working}
        self._follow_streak(grave, delivered, now)
        if not (self._streak or self._named or lost):
            return None
        losses = [each for each in past if each.lost]
        counts = sum((Counter(each.lost) for each in losses), Counter[LossCause]())
        count, whole = counts.total(), sum(each.ended for each in past)
        if self._streak:
            first, last = self._streak[0], self._streak[-1]
            span = last.at - first.at
            stands = now - last.at <= max(WINDOW, 2 * span / last.ended)
            if stands and any(last.ended >= n and span >= seconds for n, seconds in TOTAL):
                words = f"none has been served for {duration(now - first.at)}"
                return self._losing(True, Counter(last.lost), words, now - first.at)
        least, share = (1, REAL_SHARE / 2) if self._named else (FEW, REAL_SHARE)
        lasting = len(losses) >= min(least, 2) and now - losses[-1].at < OVER_AFTER
        if lasting and count >= max(least, share * whole):
            words = f"of {whole:,.0f} that ended in the last minute"
            return self._losing(False, counts, words, now - losses[0].at)
        self._named = None
        return None

    def _follow_streak(self, lost: Mapping[LossCause, float], delivered: bool, now: float) -> None:
        if delivered or now - (self._streak[-1].at if self._streak else -inf) > THIN:
            self._streak = []
        if lost and not delivered:
            counts = Counter(lost) + Counter(self._streak[-1].lost if self._streak else {})
            self._streak = [*self._streak[:1], _Tally(now, counts.total(), counts)]

    def _losing(self, total: bool, counts: Counter[LossCause], rest: str, lasted: float) -> Losing:
        """The cause that has been named stands for as long as it is a real part of the losses."""
        last = max(each.at for each in self._past if each.lost) if not total else -inf
        lately = (Counter(each.lost) for each in self._past if each.at > last - OVER_AFTER / 2)
        newest = counts if total else sum(lately, Counter[LossCause]())
        cause, most = newest.most_common(1)[0]
        if self._named and newest[self._named] >= most / 4:
            cause = self._named
        self._named = cause
        row = LOSS_FINDINGS[cause.outcome, cause.place]
        count = sum(n for each, n in counts.items() if each[:2] == cause[:2])
        words = f"{plural(round(count), 'request')} {row.tile}, {'and ' if total else ''}{rest}"
        return Losing(total, Finding(row.name, *cause.subject, words), lasted)
