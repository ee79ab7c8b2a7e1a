"""Shows where each SGLang scheduler, front end and detokenizer on this host is, without a pause."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from exporter.command import Failure, Parser, print_json
from exporter.config.address import parse_address
from exporter.config.settings import ConfigError
from exporter.health.odd_rank import (
    AlikeRanks,
    culprit,
    frame_lines,
    front_of,
    oddest_first,
    ranks_of,
    stopped_ranks,
)
from exporter.model import ReadError, Server, Stack
from exporter.monitor.discovery import name_of, server_behind
from exporter.sources.processes import Scanner
from exporter.sources.stacks import find_py_spy, main_stack
from exporter.words import printable, sentence


@dataclass(frozen=True)
class _Group:
    processes: list[str]
    stopped: bool
    stack: Stack


@dataclass(frozen=True)
class _Worker:
    worker: str
    role: str | None
    odd_one_out: str | None
    groups: list[_Group]  # of alike processes, the oddest rank first
    unread: dict[str, list[str]]  # by the reason


def main(argv: Sequence[str]) -> int:
    parser = Parser("sglang-exporter stacks", __doc__)
    parser.add_argument("targets", nargs="*", metavar="URL", help="only these workers")
    parser.add_argument(
        "--worker", "--prefill", "--decode", action="append", metavar="URL", help="the same"
    )
    parser.add_argument(
        "--py-spy", metavar="PATH", help="default: the one on PATH, or the exporter's own"
    )
    parser.add_argument("--json", action="store_true", help="print the stacks as JSON")
    args = parser.read(argv)
    servers = [server for server in Scanner().scan().servers if not server.is_router]
    if targets := [*args.targets, *(args.worker or ())]:
        servers = [_choose(text, servers) for text in targets]
    if not servers:
        raise Failure("no SGLang worker runs on this host")
    found = []
    for server in servers:
        if (py_spy := args.py_spy or find_py_spy()) is None:
            raise Failure("py-spy was not found: `pip install py-spy`, or give --py-spy")
        found.append(_read(server, py_spy))
        if not args.json:
            print(*map(printable, _lines(found[-1])), sep="\n")
    if args.json:
        print_json({"workers": sorted(found, key=lambda each: not each.odd_one_out)})
    return int(any(worker.unread for worker in found))


def _choose(text: str, servers: list[Server]) -> Server:
    try:
        address = parse_address(text)
    except ValueError as error:
        raise ConfigError(f"a target {error}") from None
    if (server := server_behind(address.key, address, servers)) is None:
        raise Failure(f"no SGLang worker on this host has the address {address.name}")
    return server


def _read(server: Server, py_spy: str) -> _Worker:
    unread: dict[str, list[str]] = defaultdict(list)

    def grouped(names: dict[int, str]) -> list[AlikeRanks]:
        stacks = {}
        for pid, name in names.items():
            try:
                stacks[pid] = main_stack(py_spy, pid)
            except ReadError as error:
                unread[error.problem.detail].append(name)
        return oddest_first(stacks, stopped_ranks(server))

    ranks = ranks_of(server)
    front = front_of(server) if server.tree and server.tree.detokenizers else {}
    of_ranks, names = grouped(ranks), front | ranks
    groups = [
        _Group([names[pid] for pid in each.pids], each.stopped, each.stack)
        for each in (*of_ranks, *grouped(front))
    ]
    odd = sentence(culprit(of_ranks, ranks)) if len(of_ranks) > 1 else None
    return _Worker(name_of(server), server.setup.role, odd, groups, dict(unread))


def _lines(worker: _Worker) -> Iterator[str]:
    yield f"{worker.role or 'worker'} {worker.worker}"
    for group in worker.groups:
        who = ", ".join(group.processes)
        yield from (
            f"  {who}, stopped" if group.stopped else f"  {who}",
            *frame_lines(group.stack),
            "",
        )
    for why, some in worker.unread.items():
        yield from (f"  {', '.join(some)}", f"    {why}", "")
    if worker.odd_one_out:
        yield f"  {worker.odd_one_out}"
