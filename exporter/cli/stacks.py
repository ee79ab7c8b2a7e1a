"""Shows where each SGLang scheduler, front end and detokenizer on this host is, without a pause."""

from collections import defaultdict
from collections.abc import Sequence

from exporter.command import Failure, Parser
from exporter.config.address import parse_address
from exporter.config.settings import ConfigError
from exporter.health.odd_rank import (
    culprit,
    frame_lines,
    front_of,
    oddest_first,
    ranks_of,
    stopped_ranks,
)
from exporter.model import ReadError, Server
from exporter.monitor.discovery import name_of, server_behind
from exporter.sources.processes import Scanner
from exporter.sources.stacks import find_py_spy, main_stack
from exporter.words import printable, sentence


def main(argv: Sequence[str]) -> int:
    parser = Parser("sglang-exporter stacks", __doc__)
    parser.add_argument("targets", nargs="*", metavar="URL", help="only these workers")
    parser.add_argument(
        "--worker", "--prefill", "--decode", action="append", metavar="URL", help="the same"
    )
    parser.add_argument(
        "--py-spy", metavar="PATH", help="default: on PATH, or beside the server's Python"
    )
    args = parser.read(argv)
    servers = [server for server in Scanner().scan().servers if not server.is_router]
    if targets := [*args.targets, *(args.worker or ())]:
        servers = [_choose(text, servers) for text in targets]
    if not servers:
        raise Failure("no SGLang worker runs on this host")
    complete = True
    for server in servers:
        if (py_spy := args.py_spy or find_py_spy(server.pid)) is None:
            raise Failure("py-spy was not found: `pip install py-spy`, or give --py-spy")
        complete &= _show(server, py_spy)
    return 0 if complete else 1


def _choose(text: str, servers: list[Server]) -> Server:
    try:
        address = parse_address(text)
    except ValueError as error:
        raise ConfigError(f"a target {error}") from None
    if (server := server_behind(address.key, address, servers)) is None:
        raise Failure(f"no SGLang worker on this host has the address {address.name}")
    return server


def _show(server: Server, py_spy: str) -> bool:
    print(printable(f"{server.setup.role or 'worker'} {name_of(server)}"))
    has_front = server.tree and server.tree.detokenizers
    complete = _show_some(server, py_spy, ranks_of(server), compares=True)
    return (not has_front or _show_some(server, py_spy, front_of(server), False)) and complete


def _show_some(server: Server, py_spy: str, names: dict[int, str], compares: bool) -> bool:
    stacks, unread = {}, defaultdict(list)
    for pid, name in names.items():
        try:
            stacks[pid] = main_stack(py_spy, pid)
        except ReadError as error:
            unread[error.problem.detail].append(name)
    groups, lines = oddest_first(stacks, stopped_ranks(server)), []
    for group in groups:
        who = ", ".join(names[pid] for pid in group.pids)
        lines += [
            f"  {who}, stopped" if group.stopped else f"  {who}",
            *frame_lines(group.stack),
            "",
        ]
    for why, some in unread.items():
        lines += [f"  {', '.join(some)}", f"    {why}", ""]
    lines += [f"  {sentence(culprit(groups, names))}"] if compares and len(groups) > 1 else []
    print(*map(printable, lines), sep="\n")
    return not unread
