"""Lists the incidents of a running exporter, newest first, or shows one of them.
With --storage.path, or if the local exporter is not running, it reads the stored ones.
"""

import asyncio
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import msgspec

from exporter.cli.remote import add_exporter_flags, exporter_of, read_once
from exporter.command import Failure, Parser, print_json
from exporter.config.target import Config
from exporter.incidents import folders
from exporter.incidents.record import IncidentRecord, stamp, summary
from exporter.storage.folder import folder_of
from exporter.storage.migration import INCIDENT
from exporter.storage.store import decoded, state_of
from exporter.words import duration, printable


class _Listing(msgspec.Struct):
    incidents: list[IncidentRecord]


def main(argv: Sequence[str]) -> int:
    parser = Parser("sglang-exporter incidents", __doc__)
    parser.add_argument("id", nargs="?", metavar="ID", help="as listed, or `last`")
    parser.add_argument("--json", action="store_true", help="as /api/incidents")
    parser.add_argument("--storage.path", dest="storage", type=Path, metavar="FOLDER")
    add_exporter_flags(parser)
    args = parser.read(argv)
    found = _read(args)
    if args.id:
        found = [pair for pair in found if args.id in ("last", pair[0].id)][:1]
        if not found:
            raise Failure(f"there is no incident {args.id}: `sglang-exporter incidents` lists them")
    if args.json:
        print_json(_Listing([record for record, _ in found]))
    elif args.id:
        record, place = found[0]
        print(summary(record), end="")
        if record.has_files:
            print(f"\nIts files: {printable(place)}")
    else:
        print("\n".join(printable(_line(record)) for record, _ in found) or "No incident is kept.")
    return 0


def _read(args: Namespace) -> list[tuple[IncidentRecord, str]]:
    """Each comes with where its files are."""
    if args.storage and not args.address:
        if not args.storage.is_dir():
            raise Failure(f"there is no folder {args.storage}, or it is another user's")
        return _stored(args.storage)
    target = exporter_of(args)
    try:
        records = asyncio.run(read_once(target, "/api/incidents", _Listing)).incidents
    except Failure:
        if args.address or args.listen or not (stored := _stored(folder_of(Config()).parent)):
            raise
        return stored
    return [(each, f"{target.address.url}/api/incidents/{each.id}.zip") for each in records]


def _stored(base: Path) -> list[tuple[IncidentRecord, str]]:
    found = [
        (record, str(folder / folders.NAME / record.id))
        for folder in (base, *base.glob("*/"))
        for record in decoded(state_of(folder), INCIDENT, IncidentRecord)
        if record.stands
    ]
    return sorted(found, key=lambda pair: pair[0].age(time.time()))


def _line(record: IncidentRecord) -> str:
    incident = record.incident
    lasted = "not over" if incident.ongoing else duration(incident.end - incident.start)
    return f"{record.id}  {stamp(incident.start)}  {lasted:>8}  {incident.title}; {incident.effect}"
