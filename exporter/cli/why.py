"""Says why a running exporter's models are slower than usual, now or in a past range."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from urllib.parse import urlencode

from exporter.cli.remote import add_exporter_flags, exporter_of, read_once
from exporter.command import Parser, print_json
from exporter.config.settings import parse_duration
from exporter.report.period import lasted, make_period, parse_time, stamp
from exporter.signals.causes import Slowdown
from exporter.snapshot import Explanations
from exporter.words import latency, printable, sentence


def _lines(slowdown: Slowdown, several: bool) -> Iterator[str]:
    since = stamp(slowdown.start, None)
    span = lasted(slowdown.end - slowdown.start)
    name = f"{slowdown.deployment}: {slowdown.model}" if several else slowdown.model
    yield f"{name}, since {since}:" if slowdown.ongoing else f"{name}, for {span} from {since}:"
    told = set()
    for change in slowdown.changes:
        yield f"  {sentence(change.headline)}"
        for part in change.parts:
            is_new = part.cause not in told
            said = part.evidence if is_new else f"{part.cause.row.title}."
            yield f"  {latency(part.seconds):>9}  {said}"
            yield from [f"{'':13}{part.advice}"] if is_new and part.advice else ()
            told.add(part.cause)


def main(argv: Sequence[str]) -> int:
    parser = Parser("sglang-exporter why", __doc__)
    add = parser.add_argument
    add("url", nargs="?", help="the exporter, as with --url")
    add("--since", metavar="DURATION", help="for a range that ends now, as in 2h")
    add("--from", dest="start", metavar="TIME", help="as in 2026-03-01T14:00, or now-2h")
    add("--to", dest="end", metavar="TIME", help="default: now")
    add("--json", action="store_true", help="as /api/findings gives it")
    add_exporter_flags(parser)
    args, now, query = parser.read(argv), time.time(), {}
    if bool(args.since and args.start) or (args.end and not (args.since or args.start)):
        parser.error("give either --since or --from, and --to only with one of them")
    try:
        if (args.since, args.start) != (None, None):
            end = parse_time(args.end or "now", None, now)
            start = (
                parse_time(args.start, None, now)
                if args.start is not None
                else end - parse_duration(args.since)
            )
            period = make_period(start, min(end, now))
            query = {"from": period.start, "to": period.end}
    except ValueError as error:
        parser.error(str(error))
    path = f"/api/findings?{urlencode(query)}".removesuffix("?")
    found = asyncio.run(read_once(exporter_of(args, args.url), path, Explanations))
    if args.json:
        print_json(found)
        return 0
    several = len({each.deployment for each in found.slowdowns}) > 1
    lines = [line for each in found.slowdowns for line in _lines(each, several)]
    lines += [each.reasoning.sentence for each in found.handicaps]
    lines += [f"{each.model}: {each.sentence} {each.what_changed}" for each in found.launches]
    print(*map(printable, (*lines, *found.notes)), sep="\n")
    return 0
