"""NCCL's status port, which answers from 2.24 on even while a process's main thread is stuck."""

import asyncio
import ctypes
import re
import socket
from contextlib import ExitStack, closing
from functools import partial

from exporter.model import ReadError, Reason, Server
from exporter.sources.procfs import Procfs
from exporter.threads import in_thread

DEFAULT, EVERYWHERE = "localhost:28028", "0.0.0.0"
LARGEST = 2**18


def port_of(proc: Procfs, pid: int) -> tuple[str, int]:
    """Only a loopback one: any process can pose as SGLang, and name any address."""
    if proc.variable(pid, "NCCL_RAS_ENABLE") == "0":
        raise ReadError("off", "it is turned off: start SGLang without NCCL_RAS_ENABLE=0")
    pattern = r"(localhost|0\.0\.0\.0|127(?:\.\d{1,3}){3}|\[::1\]):(\d{1,5})"
    found = re.fullmatch(pattern, proc.variable(pid, "NCCL_RAS_ADDR") or DEFAULT)
    if not found or int(found[2]) >= 2**16:
        raise ReadError("off", "NCCL_RAS_ADDR is not on loopback: set it to localhost:PORT")
    return found[1].strip("[]"), int(found[2])


def _socket_inside(pid: int, family: socket.AddressFamily) -> socket.socket:
    """It moves its thread into that process's network for good, which takes CAP_SYS_ADMIN."""
    with open(f"/proc/{pid}/ns/net") as network:
        if ctypes.CDLL(None).setns(network.fileno(), 0):
            raise PermissionError
    return socket.socket(family)


async def _connected(server: Server, host: str, port: int) -> socket.socket:
    """A worker in a container has a loopback of its own, and ours may be another worker's."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if server.network and not (host == EVERYWHERE and server.reached_at):
        try:
            own = await in_thread(partial(_socket_inside, server.pid, family))
        except OSError:
            cure = f"start SGLang with NCCL_RAS_ADDR={EVERYWHERE}:{port}"
            raise ReadError("off", f"it is on the container's own loopback: {cure}") from None
    else:
        own, host = socket.socket(family), (server.network and server.reached_at) or host
    own.setblocking(False)
    with ExitStack() as unless_connected:
        unless_connected.enter_context(own)
        await asyncio.get_running_loop().sock_connect(own, (host, port))
        unless_connected.pop_all()
    return own


async def read_status(server: Server, host: str, port: int, patience: int) -> str:
    """`patience` is how many seconds NCCL waits for its other ranks."""
    report = b""
    try:
        async with asyncio.timeout(patience + 1):
            reader, writer = await asyncio.open_connection(
                sock=await _connected(server, host, port)
            )
            with closing(writer):
                writer.write(f"TIMEOUT {patience}\n".encode())
                if await reader.readexactly(3) != b"OK\n":
                    raise ReadError(Reason.MALFORMED, f"port {port} is not NCCL's")
                writer.write(b"VERBOSE STATUS\n")
                while len(report) < LARGEST and (more := await reader.read(LARGEST)):
                    report += more
    except (OSError, EOFError):
        if not report:
            hint = "it needs NCCL 2.24 or later, and a worker of more than one GPU"
            raise ReadError(Reason.REFUSED, f"nothing answers on port {port}: {hint}") from None
    return report.decode(errors="replace")
