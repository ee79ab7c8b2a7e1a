"""Figures and names as people read them."""

import re
from collections.abc import Sequence


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 100 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:.1f} days"


def _digits(value: float, count: int = 3) -> str:
    """Without an exponent: less than a thousandth reads as 0."""
    return f"{float(f'{value:.{count}g}'):.3f}".rstrip("0").rstrip(".")


def latency(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{_digits(seconds * 1000)} ms"
    return f"{_digits(seconds)} s" if seconds < 100 else f"{seconds:,.0f} s"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{_digits(count)} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def plural(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}" + ("" if count == 1 else "s")


def without_secrets(name: str) -> str:
    """A model can be named by the URL that it was loaded from, with a login or a signature."""
    scheme, separator, rest = name.partition("://")
    # A password can hold a ?, and a query an @. If it is not clear which, nothing is shown.
    if re.match(r"[\w.-]+(:\d+)?/[^@?]*\?", rest):
        rest = rest.partition("?")[0]
    login, _, place = rest.rpartition("@")
    unclear = re.search(r"(?s)\?.*=", login)
    return scheme + separator + ("..." if unclear else place.partition("?")[0])


def printable(text: str) -> str:
    """Keeps a name from outside from steering a terminal or forging a log line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def sentence(text: str) -> str:
    return text and text[0].upper() + text[1:].removesuffix(".") + "."


def per_second(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 9.95 else f"{rate:.1f}" if rate >= 0.995 else _digits(rate, 2)
