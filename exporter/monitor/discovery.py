"""From this host's processes to things that can be polled."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from aiohttp import ClientSession

from exporter.config.address import Address
from exporter.config.target import Access, Deployment, Router, Target
from exporter.health.startup import GpuUse
from exporter.model import Problem, ReadError, Reason, Server
from exporter.signals import gpu
from exporter.signals.gpu import Gpu
from exporter.sources.http import fetch

ROUTER_START = 60  # seconds in which a router is expected to open its ports
GRPC = Problem(
    Reason.GRPC, "it speaks gRPC: give its HTTP metrics port (usually one higher) as --worker"
)
OTHER_NETWORK = Problem(
    Reason.OTHER_NETWORK,
    "it runs in another network namespace that has no route from here, or listens only on its own "
    "loopback: start it with --host 0.0.0.0, or give its published port as --worker",
)
DYNAMO_PORT = Problem(
    Reason.NO_PORT,
    "Dynamo serves metrics only on its system port: start it with DYN_SYSTEM_PORT set, and if that "
    "is done, give the port as --worker",
)
NOTHING_FOUND = (
    "No SGLang process was found on this host (looked for sglang.launch_server, `sglang serve`, "
    "dynamo.sglang and routers). Give --worker or --router for servers elsewhere. In a container, "
    "share the host's PID and network namespaces."
)


def address_of(server: Server) -> Address:
    host = server.reached_at or server.host.lower()
    return Address(host, server.port or 0, "https" if server.tls else "http", here=True)


def access_to(server: Server, finder: Deployment) -> Access:
    return finder.access if server.trusted else finder.access.keyless


def is_hidden(server: Server) -> bool:
    return bool(server.network and not server.reached_at)


def name_of(server: Server) -> str:
    if server.port is None:
        return f"pid-{server.pid}"
    if is_hidden(server):
        return f"netns-{server.network}:{server.port}"
    return f"{server.container}:{server.port}" if server.container else address_of(server).name


def key_of(server: Server) -> str:
    return address_of(server).key if server.port and not is_hidden(server) else name_of(server)


def obstacle(server: Server) -> Problem | None:
    if is_hidden(server):
        return OTHER_NETWORK
    if server.port is None and server.dynamo:
        return DYNAMO_PORT
    if server.port is None:
        return Problem(Reason.REFUSED, "its port is not known: give it as --worker")
    return GRPC if server.grpc else None


def server_behind(key: str, address: Address, servers: Iterable[Server]) -> Server | None:
    """The oldest, as a second one on the same port will fail to bind it."""
    for server in servers:
        everywhere = server.host in ("0.0.0.0", "::") and not server.network
        ports = [port for _, port in server.listening] if server.port is None else [server.port]
        if key_of(server) == key or (everywhere and address.is_local and address.port in ports):
            return None if server.is_router else server
    return None


def gpus_of(target: Target | None, server: Server | None, cards: Sequence[Gpu]) -> GpuUse:
    if target and target.gpus:
        mine = tuple(card for card in cards if {str(card.index), card.uuid} & set(target.gpus))
        used = [card.value(gpu.MEMORY_USED) for card in mine]
    else:
        # The driver gives the host's PIDs. Matching schedulers only makes a chance match from
        # inside another PID namespace unlikely.
        pids = {s.pid for s in server.tree.schedulers} if server and server.tree else set()
        mine = tuple(card for card in cards if pids & card.processes.keys())
        used = [card.processes[pid] for card in mine for pid in pids & card.processes.keys()]
    known = [value for value in used if value is not None]
    return GpuUse(mine, float(sum(known)) if known and len(known) == len(used) else None)


async def find_router(
    session: ClientSession, server: Server, access: Access, timeout: float, age: float
) -> Router:
    """A router overwrites its command line, so its two ports are told apart by asking them."""
    api = metrics = None
    for host, port in server.listening:
        if server.network and host not in ("0.0.0.0", "::", server.reached_at):
            continue
        target = Target(Address(server.reached_at or host, port, here=bool(server.network)))
        with suppress(ReadError):
            await fetch(session, target, "/metrics", timeout)
            metrics = metrics or target
            continue
        api = api or Target(target.address, access)
    if api is None or metrics is None:
        if age < ROUTER_START:
            raise ReadError(Reason.REFUSED, "its ports are not open yet")
        hint = "give it as --router, or run the exporter as its user"
        raise ReadError(Reason.NOT_FOUND, f"its ports are not open, or not visible: {hint}")
    return Router(api, metrics)
