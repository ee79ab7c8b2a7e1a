"""Shows where each SGLang scheduler on this host is, without pausing it."""

from collections import defaultdict
from collections.abc import Sequence

from exporter.command import Failure, Parser
from exporter.config.address import parse_address
from exporter.config.settings import ConfigError
from exporter.model import ReadError, Server
from exporter.monitor.discovery import name_of, server_behind
from exporter.sources.processes import Scanner
from exporter.sources.stacks import Frame, find_py_spy, main_stack
from exporter.words import printable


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
    assert server.tree
    print(printable(f"{server.setup.role or 'worker'} {name_of(server)}"))
    # Before the schedulers exist, it is the launcher that is stuck.
    pids = {each.rank: each.pid for each in server.tree.schedulers} or {"launcher": server.pid}
    alike: dict[tuple[Frame, ...] | str, list[str]] = defaultdict(list)
    for rank, pid in pids.items():
        try:
            alike[main_stack(py_spy, pid)].append(f"{rank} (PID {pid})")
        except ReadError as error:
            alike[error.problem.detail].append(f"{rank} (PID {pid})")
    # The odd one out is usually the culprit, so it comes first.
    for stack, ranks in sorted(alike.items(), key=lambda pair: len(pair[1])):
        print(printable(f"  {', '.join(ranks)}"))
        lines = (
            [stack]
            if isinstance(stack, str)
            else [f"{f.name} ({f.filename}:{f.line})" for f in stack]
        )
        print(*(printable(f"    {line}") for line in lines), "", sep="\n")
    return not any(isinstance(stack, str) for stack in alike)
