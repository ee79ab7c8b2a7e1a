"""NCCL's status port, which answers from 2.24 on even while a process's main thread is stuck."""

import asyncio
import re
from contextlib import closing

from exporter.model import ReadError, Reason
from exporter.sources.procfs import Procfs

DEFAULT = "localhost:28028"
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


async def read_status(host: str, port: int, patience: int) -> str:
    """`patience` is how many seconds NCCL waits for its other ranks."""
    report = b""
    try:
        async with asyncio.timeout(patience + 1):
            reader, writer = await asyncio.open_connection(host, port)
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
