"""Checks that SGLang's two counts of one figure agree, as far as the requests in flight allow.

They disagree when we read a page by the wrong rule, as can happen on a shape or a release that we
have not seen.
"""

from collections import deque
from dataclasses import dataclass

# The comparison covers the last one or two of these, in seconds, so that an old gap is forgotten.
SPAN = 300.0
# Pages and gauges are read at slightly different moments. A rank that is missed or counted twice
# makes a far larger gap than this.
TOLERANCE, LEAST_TOKENS = 0.05, 200
POLLS_TO_AGREE_ON = 3


@dataclass
class Comparison:
    began: float
    held: float  # tokens that were in flight then: the finished count alone will show them
    live: float = 0.0
    finished: float = 0.0
    excused: float = 0.0


class Audit:
    def __init__(self) -> None:
        self._spans: deque[Comparison] = deque(maxlen=2)
        self._bad_polls = 0

    def add(
        self, live: float, finished: float, excused: float, held: float, complete: bool, now: float
    ) -> None:
        """`live` and `finished` are the growth of the two counts since the last poll.

        `excused` is by how much `live` can be too high for a known reason. `held` is the most that
        requests in flight account for. `complete` says that `live` is meant to miss nothing.
        """
        for span in self._spans:
            span.live += live
            span.finished += finished
            span.excused += excused
        if not self._spans or now - self._spans[-1].began >= SPAN:
            self._spans.append(Comparison(now, held))
        span = self._spans[0]
        surplus = span.live - span.finished - span.excused - held
        shortfall = span.finished - span.live - span.held if complete else 0.0
        allowed = LEAST_TOKENS + TOLERANCE * max(span.live, span.finished)
        self._bad_polls = self._bad_polls + 1 if max(surplus, shortfall) > allowed else 0

    @property
    def mismatch(self) -> Comparison | None:
        return self._spans[0] if self._bad_polls >= POLLS_TO_AGREE_ON else None
