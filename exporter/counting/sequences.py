"""SGLang counts calls in its front end and sequences in its scheduler, and a call can hold several.

This follows how the two differ as calls arrive, which tells what some aborts were.
"""

from dataclasses import dataclass

KEPT = 0.7  # of the sums, from page to page
SEVERAL = 1.15  # sequences for each call. Less can come of pages that are not read at one instant


@dataclass
class Intake:
    """Of one run of a worker. It is stored."""

    received: float | None = None  # at the last page
    calls: float = 0.0
    sequences: float = 0.0
    # Of the open calls: those that have not got into the scheduler, and their further sequences
    unsent: float = 0.0
    spare: float = 0.0

    @property
    def each_call(self) -> float:
        """Its mean number of sequences lately, or 1 if that is not clearly more."""
        return self.sequences / self.calls if self.sequences > SEVERAL * self.calls > 0 else 1.0

    def add(self, calls: float, errors: float, admitted: float, received: float | None) -> float:
        """Gives the sequences that the scheduler has turned away, if it counts those it gets."""
        before, self.received = self.received, received
        new = None if received is None or before is None else received - before
        self.calls = KEPT * self.calls + calls
        self.sequences = KEPT * self.sequences + (admitted if new is None else new)
        ahead = self.unsent + calls - admitted
        self.unsent, self.spare = max(ahead - errors, 0.0), self.spare + max(-ahead, 0.0)
        return 0.0 if new is None else new - admitted

    def claim(self, aborted: float, native: float, still_open: float) -> tuple[float, float]:
        """Of some aborted calls, those that can have been of /generate and never sent, and then
        those that can have had several sequences."""
        unsent = min(aborted, native, self.unsent)
        several = min(aborted - unsent, self.spare)
        self.unsent = min(self.unsent - unsent, still_open)
        self.spare = min(self.spare - several, still_open)
        return unsent, several
