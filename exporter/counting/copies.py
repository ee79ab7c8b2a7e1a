"""How much of the KV bytes that a prefill worker's ranks report really crossed the link.

With MLA every rank holds the whole KV cache, and each decode rank receives one copy. Each prefill
rank reports a whole copy, even if it sent nothing. From 0.5.16 it reports one for each destination.
"""

from collections.abc import Iterable
from typing import NamedTuple

from exporter.model import Role, Setup
from exporter.signals.declare import Release


class Peers(NamedTuple):
    """What the workers of one model in one deployment tell about each other."""

    mla: bool | None = None
    decode_tp: int | None = None  # the smallest, where decode workers differ
    uneven: bool = False


class Share(NamedTuple):
    factor: float = 1.0
    doubt: tuple[str, str] | None = None  # which bound the result is, and why


def peers_of(setups: Iterable[Setup], before: Peers) -> Peers:
    """What was known `before` stands while workers restart."""
    setups = list(setups)
    mla = next((setup.mla for setup in setups if setup.mla is not None), before.mla)
    sizes = {s.attention_tp for s in setups if s.role is Role.DECODE and s.attention_tp}
    return Peers(mla, min(sizes), len(sizes) > 1) if sizes else before._replace(mla=mla)


def share_sent(prefill_tp: int, release: Release, peers: Peers) -> Share:
    if not peers.mla:
        unsure = peers.mla is None and prefill_tp > (peers.decode_tp or 1)
        return Share(1.0, ("upper", "attention_unknown") if unsure else None)
    decode_tp = peers.decode_tp or 1
    reported = max(prefill_tp, decode_tp) if release >= Release.V0_5_16 else prefill_tp
    sure = (peers.decode_tp and not peers.uneven) or (
        prefill_tp == 1 and release >= Release.V0_5_16
    )
    return Share(decode_tp / reported, None if sure else ("lower", "decode_tp_unknown"))
